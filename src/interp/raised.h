/* raised.h: what can be told of an exception inside a callback for sys.monitoring's RAISE.
 *
 * Ownership: arguments are borrowed, and no reference is kept.
 * Threads:   the one that raises. Nothing here raises, or runs the application's code.
 * Fork:      nothing to do.
 * Limits:    a call path is the innermost 16 frames.
 */
#pragma once

#include "interp/objects.h"

/* RAISE fires in each frame that an exception reaches. This must see all of those events, and is
 * true for the first. It is never true for one that ends an iteration or a generator. */
bool raised_is_new(struct _object *exception);

/* A hash of the positions of this thread's innermost frames. */
uint64_t raised_call_path(void);

enum {
    TYPE_NAME_BYTES = 2 * (NAME_BYTES + 1)
};

/* `module.Name`, or `Name` for a builtin. It is written to `out`, and is never empty. */
text raised_type_name(struct _typeobject *type, char out[TYPE_NAME_BYTES]);
