/* current_stack.h: the calling thread's state and frames, from inside the allocator.
 *
 * They cannot change meanwhile, so nothing is judged or read twice. Nothing here runs Python code,
 * allocates through Python or needs the GIL.
 *
 * Limits: MAX_WALK frames from the leaf.
 */
#pragma once

#include "interp/stack/frames.h"

typedef struct {
    uintptr_t state; /* 0 for a thread that Python does not know */
    /* If not, another thread may free even its state and frames, as the interpreter's end does. */
    bool is_attached;
    bool excludes_others; /* it holds the GIL, so no object changes */
} current_state;

current_state current_state_find(void);

/* With `in_place`, `snap` reads in place. False if not even the leaf could be read. */
bool current_stack_read(snapshot *snap, bool in_place, code_cache *codes,
                        const thread_state *thread, py_stack *stack);

/* Whether it is inside Context.run(), as every step of every task is. */
bool current_context_is_entered(snapshot *snap, const thread_state *thread);
