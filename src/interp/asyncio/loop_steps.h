/* loop_steps.h: whether an event loop is in a step, which is one callback, and in which one. */
#pragma once

#include "interp/asyncio/asyncio_layout.h"
#include "interp/stack/frames.h"

typedef struct {
    bool in_step;
    /* Each step enters a context, so the same count means the same step. But the count also moves
     * within a step that enters contexts of its own, and then `identity` decides, unless it is 0.
     */
    uint64_t context_switches;
    uint64_t identity;
} loop_step;

/* What has been learnt of a loop written in C. All zeros at first. */
typedef struct {
    uintptr_t loop;
    size_t idle_contexts;
    uintptr_t iteration_clock;
    uintptr_t ready_queue;
    uintptr_t step_context; /* the last that was seen */
} loop_step_memory;

/* `base` is how many frames, from the root, reach the one that entered the loop. */
loop_step loop_step_read(snapshot *snap, const asyncio_layout *asyncio, const thread_state *thread,
                         const py_stack *stack, uintptr_t loop, size_t base,
                         loop_step_memory *memory);

static inline bool is_same_step(const loop_step *a, const loop_step *b)
{
    return a->in_step && b->in_step &&
           (a->context_switches == b->context_switches ||
            (a->identity != 0 && a->identity == b->identity));
}
