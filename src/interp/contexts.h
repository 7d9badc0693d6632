/* contexts.h: looks up a context variable in a contextvars.Context.
 *
 * As in objects.h, 0 means absent, implausible or deferred. A context's tree may be freed while we
 * walk it, so the caller must check the type of the value that it gets.
 */
#pragma once

#include "base/snapshot.h"
#include "interp/layout.h"

/* Call with the GIL, before any look-up. False if it cannot find a variable that it has set. */
bool contexts_learn(snapshot *snap, struct _object *variable);

/* Call with the GIL. 3.11 can collect in the middle of setting a variable, and crashes if a
 * finalizer then sets another. So this is false during any of its collections. */
bool contexts_can_be_set(void);

uintptr_t context_value(snapshot *snap, uintptr_t context, dict_key variable);

/* The tree that context_value() walks. Setting any variable replaces it, and frees the old one. */
uintptr_t context_tree(snapshot *snap, uintptr_t context);

/* Whether it still had that tree in a second copy, which a plan makes after the walk's. */
bool context_had_tree(snapshot *snap, uintptr_t context, uintptr_t tree);

/* The same by a read that is made now. */
bool context_has_tree(safe_reader *reader, uintptr_t context, uintptr_t tree);

enum {
    MAX_CONTEXT_DEPTH = 8
};

/* Writes the contexts that have been entered and not left, innermost first. Returns how many. */
size_t contexts_entered(snapshot *snap, uintptr_t context, uintptr_t entered[MAX_CONTEXT_DEPTH]);
