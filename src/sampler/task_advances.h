/* task_advances.h: time that has been charged to slow requests, though estimates also stand for it.
 * It is taken back from later estimates for the same stack, so that the totals stay right.
 *
 * Ownership: it holds no memory. All zeros is empty. Its ids are those of the open window.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    stacks that share one of its places repay each other's time.
 */
#pragma once

#include "sampler/sampled_task.h"

enum {
    ADVANCE_PLACES = 128
};

typedef struct {
    struct {
        stack_id stack;
        int64_t ticks;
    } places[ADVANCE_PLACES];
} task_advances;

void task_advances_add(task_advances *advances, const task_state *state, elapsed length);

/* Returns what is left of an estimate for that state. */
elapsed task_advances_repay(task_advances *advances, const task_state *state, elapsed length);
