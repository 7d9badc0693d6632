/* current_stack.h: the calling thread's state and frames, read from inside the allocator.
 *
 * They cannot change meanwhile, so nothing is checked for tearing or read twice. Nothing here runs
 * Python code, allocates through Python or needs the GIL.
 *
 * Limits:    MAX_WALK frames from the leaf.
 */
#pragma once

#include "interp/stack/frames.h"

typedef struct {
    uintptr_t state; /* 0 for a thread that Python does not know */
    /* If false, another thread may free this one's state and frames, as finalization does. */
    bool is_attached;
    bool holds_gil; /* if true, no other thread can change an object */
} current_state;

current_state current_state_find(void);

/* Reads in place, so only for a thread that is attached. False if not even the leaf was read. */
bool current_stack_read(code_cache *codes, const thread_state *thread, py_stack *stack);

/* Whether the thread is inside Context.run(), as it is in every step of a task. */
bool current_context_is_entered(snapshot *snap, const thread_state *thread);
