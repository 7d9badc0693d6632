/* thread_names.h: reads the name that `threading` gives a thread.
 *
 * Ownership: it holds a reference to the threading module's dictionary.
 * Threads:   _learn() needs the GIL, and may be called while samplers run.
 * Fork:      remains valid in the child.
 * Limits:    a name is truncated at NAME_BYTES.
 */
#pragma once

#include "interp/objects.h"
#include "interp/stack/frames.h"

/* `bootstrap` is the code of a Thread's first frame, and `probe` is a Thread named `name`. Returns
 * false if we cannot find that name in it. */
bool thread_names_learn(snapshot *snap, struct _object *globals, struct _object *bootstrap,
                        struct _object *probe, struct _object *name);

/* The Thread object that started this stack, or 0. Unlike threading._active, this works from a
 * thread's first instruction to its last, and under gevent too. */
uintptr_t thread_object_of(const py_stack *stack);

/* `object` may be 0. False for a thread that threading does not know, or if a read was deferred. */
bool thread_name_read(snapshot *snap, uintptr_t object, uint64_t ident, bool is_main,
                      short_name *out, object_slot *slot);

/* The default for a thread that has no name. */
void thread_name_default(int32_t tid, bool is_main, short_name *out);
