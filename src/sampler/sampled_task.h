/* sampled_task.h: one task's awaiting time, and the moment up to which it has been charged.
 *
 * Ownership: the task table owns these.
 * Threads:   one sampler.
 * Fork:      the child abandons them.
 * Limits:    those of task_table.h.
 */
#pragma once

#include "sampler/thread_table.h"

/* What the last read of a task found. */
typedef enum {
    FOUND_NOT_READ,  /* in this window */
    FOUND_TORN,      /* it was moving, so its open sample is <unreadable> */
    FOUND_AWAITING,  /* its open sample shows what it awaits */
    FOUND_NO_SAMPLE, /* its time shows in other tasks' samples, or its loop is not running */
} task_finding;

typedef struct {
    uintptr_t address;
    task_finding found;
    uint64_t listed_in; /* the number of the last task list that had it */
    uint64_t read_in;   /* the last epoch in which it was read */
    moment torn_at;
    open_sample open;
} sampled_task;

/* What all the tasks of one table share. */
typedef struct {
    stack_reader *reader;
    renderer *renderer;
    read_plan plan;      /* from the last task that was read alone */
    buffer loop_threads; /* the sampled_threads that run a loop */
    moment listed_at;
    moment current_at; /* the last tick at which every task was known to be up to date */
} tasks_shared;

static inline bool sampled_task_was_read(const sampled_task *t)
{
    return t->found == FOUND_AWAITING || t->found == FOUND_NO_SAMPLE;
}

/* When a task that has come or gone since the last task list is taken to have done so: half way. */
moment tasks_estimate_change(const tasks_shared *shared, moment now);

/* Charges the time up to `until` to what the task was last seen doing. */
void sampled_task_charge(sampled_task *t, tick_state *tick, moment until);

/* Reads the task's context, and charges the time since the last read to what this one found. */
void sampled_task_update(sampled_task *t, tick_state *tick, const tasks_shared *shared,
                         const task_node *task);
