/* task_batch.h: reads a batch of tasks together, and renders what each is waiting in. A task that
 * was moving may get eight more attempts on its own. */
#pragma once

#include "sampler/sampled_task.h"
#include "sampler/task_readiness.h"
#include "sampler/wait_table.h"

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
    wait_table *waits; /* NULL without `locks` */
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
    uintptr_t awaited_lock; /* or 0 */
    bool holds_no_locks;
    bool is_in_cycle;
} task_reading;

/* `count` is at most TASKS_PER_BATCH. If a read fails, the tasks are all torn. */
void task_batch_read(task_reader *tasks, window *win, task_reading *readings, size_t count);

/* Reads one task with its ancestors, even if it awaits others. Check task_was_read_whole(). */
const task_node *task_read_with_parents(task_reader *tasks, task_ref ref);

/* The same for a batch, with no second attempts. */
void task_batch_read_with_parents(task_reader *tasks, const task_ref *refs, size_t count,
                                  const task_node **nodes);

/* Enters a task that was read whole into the table of waits, if there is one. Returns the name of
 * the lock that it waits for, which may be empty. */
text task_read_wait(task_reader *tasks, const task_node *task, task_reading *reading);
void sampled_task_note_wait(sampled_task *t, const task_reading *reading);
