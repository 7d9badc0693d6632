/* sampled_task.h: one task's awaiting time, and the moment up to which it has been charged.
 *
 * Ownership: the task table owns the accounts and the calendar.
 * Threads:   one sampler.
 * Fork:      the child abandons them.
 * Limits:    those of task_table.h.
 */
#pragma once

#include "sampler/thread_table.h"

typedef enum {
    ACCOUNT_UNVISITED, /* in this window */
    ACCOUNT_ELUSIVE,   /* it was moving at its last visit, so its open sample is <unreadable> */
    ACCOUNT_LEAF,      /* its open sample is what it was last seen to await */
    ACCOUNT_SILENT,    /* its time shows in other tasks' samples, or its loop is not running */
} account_state;

typedef struct {
    uintptr_t task;
    account_state state;
    uint64_t listed_in;  /* the last census */
    uint64_t visited_in; /* the last epoch */
    moment eluded_at;
    track time;
} task_account;

/* What is known of all tasks together. */
typedef struct {
    moment census_at;
    moment current_at; /* the last tick at which every account was known to be up to date */
    buffer hosts;      /* the sampled_threads that run a loop */
} task_calendar;

/* When a task that has come or gone since the last census is taken to have done so: half way. */
moment calendar_boundary(const task_calendar *calendar, moment now);

/* Charges the time up to `until` to what the task was last seen doing. */
void account_hold(task_account *a, workbench *bench, moment until);

/* Charges the time since the last visit to what this one found. Reads the task's context through
 * bench->snap. */
void account_charge_visit(task_account *a, workbench *bench, const task_calendar *calendar,
                          const task_node *task);
