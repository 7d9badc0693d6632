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

uintptr_t context_value(snapshot *snap, uintptr_t context, dict_key variable);

enum {
    MAX_CONTEXT_DEPTH = 8
};

/* Writes the contexts that have been entered and not left, innermost first. Returns how many. */
size_t contexts_entered(snapshot *snap, uintptr_t context, uintptr_t entered[MAX_CONTEXT_DEPTH]);
