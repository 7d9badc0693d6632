/* task_batch.h: reads a batch of tasks, and charges each one's account with what it finds.
 *
 * Ownership: the caller owns the plan, which one batch leaves for the next.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    VISITS_PER_BATCH tasks. One that keeps moving gets eight more attempts.
 */
#pragma once

#include "sampler/sampled_task.h"

enum {
    VISITS_PER_BATCH = 64
};

typedef struct {
    task_account *accounts[VISITS_PER_BATCH];
    size_t count;
} task_batch;

void tasks_visit(const task_batch *b, workbench *bench, const task_calendar *calendar,
                 read_plan *plan);
