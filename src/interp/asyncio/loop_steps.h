/* loop_steps.h: tells whether an event loop is running a step (one callback), and which one. */
#pragma once

#include "interp/stack/frames.h"

typedef struct {
    bool in_step;
    /* Each step enters a context, so an equal count means the same step. The count also changes
     * when a step enters further contexts; then `identity` decides, unless it is 0. */
    uint64_t context_switches;
    uint64_t identity;
} loop_step;

/* What earlier reads found out about a loop written in C, such as uvloop. Starts as all zeros. */
typedef struct {
    uintptr_t loop;
    size_t idle_contexts;
    uintptr_t iteration_clock;
    uintptr_t ready_queue;
    uintptr_t step_context; /* the most recent one seen */
} compiled_loop_state;

/* `base` is the number of frames from the root up to and including the one that runs the loop. */
loop_step loop_step_read(snapshot *snap, const thread_state *thread, const py_stack *stack,
                         uintptr_t loop, size_t base, compiled_loop_state *state);

static inline bool is_same_step(const loop_step *a, const loop_step *b)
{
    return a->in_step && b->in_step &&
           (a->context_switches == b->context_switches ||
            (a->identity != 0 && a->identity == b->identity));
}
