#include "sampler/task_advances.h"

void task_advances_add(task_advances *advances, const task_state *state, elapsed length)
{
    size_t at = state->stack % ADVANCE_PLACES;
    if (length.tick > 0) {
        advances->places[at].stack = state->stack;
        advances->places[at].ticks += length.tick;
    }
}

elapsed task_advances_repay(task_advances *advances, const task_state *state, elapsed length)
{
    size_t at = state->stack % ADVANCE_PLACES;
    if (state->span == 0 || state->is_ready || length.tick <= 0 ||
        advances->places[at].stack != state->stack) {
        return length;
    }
    int64_t *owed = &advances->places[at].ticks;
    int64_t left = length.tick > *owed ? length.tick - *owed : 0;
    *owed -= length.tick - left;
    return (elapsed){length.ns / length.tick * left, left};
}
