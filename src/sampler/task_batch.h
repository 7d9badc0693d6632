/* task_batch.h: reads a batch of tasks together, and renders what each is waiting in. A task that
 * was moving may get eight more attempts on its own. */
#pragma once

#include "sampler/sampled_task.h"
#include "sampler/task_readiness.h"

enum {
    TASKS_PER_BATCH = 64,
    MOST_RETRIED = 16, /* in a batch */
};

typedef struct {
    task_ref ref;
    uint32_t request; /* as in sampled_task */
} request_task;

typedef struct {
    stack_reader *reader;
    renderer *renderer;
    task_loops loops;
    readiness_reader readiness;
    buffer *awaited; /* if set, it gets a request_task for each task that one in a request awaits */
    read_plan plan;  /* from the last task that was read alone */
} task_reader;

typedef struct {
    task_ref task; /* the caller sets these two */
    bool is_nameless;

    bool is_torn;
    bool is_unsteady;         /* its state can change with no step of its own */
    uint32_t frames_checksum; /* of a greenlet */
    bool has_context;         /* so the next is known */
    uint64_t request_id;      /* or 0 */
    int64_t request_start_ns; /* these two only in a request */
    readiness readiness;
    task_state state;
} task_reading;

/* `count` is at most TASKS_PER_BATCH. If a read fails, the tasks are all torn. */
void task_batch_read(task_reader *tasks, window *win, task_reading *readings, size_t count);
