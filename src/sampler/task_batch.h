/* task_batch.h: reads a batch of tasks together, and updates each one's samples. A task that was
 * moving may get eight more attempts on its own. */
#pragma once

#include "sampler/sampled_task.h"

enum {
    TASKS_PER_BATCH = 64
};

typedef struct {
    sampled_task *tasks[TASKS_PER_BATCH];
    size_t count;
} task_batch;

void task_batch_read(const task_batch *b, tick_state *tick, tasks_shared *shared);
