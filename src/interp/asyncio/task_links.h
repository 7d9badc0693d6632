/* task_links.h: finds which task awaits which, from the callbacks that asyncio itself installs.
 *
 * A task that awaits a future adds its wakeup method to that future's callbacks. gather(), wait(),
 * wait_for() and shield() put an outer future in between, and give the child a callback that refers
 * to it. as_completed() puts a queue there. A result is invalid if any read was deferred.
 */
#pragma once

#include "interp/asyncio/tasks.h"
#include "interp/tasks/await_chain.h"

enum {
    MAX_PARENTS = 64,
    MAX_AWAITED_TASKS = 16,
    MAX_AWAITED_FUTURES = 4,
};

typedef struct {
    uintptr_t tasks[MAX_PARENTS]; /* that await it; the first has waited longest */
    size_t count;
    uintptr_t group; /* the task group that it runs in, or 0 */
} parent_set;

parent_set task_find_parents(snapshot *snap, const asyncio_layout *asyncio, const task_head *task);

typedef struct {
    enum {
        AWAITS_OTHER,
        AWAITS_TASK,
        AWAITS_QUEUED_JOB,
    } kind;
    uintptr_t tasks[MAX_AWAITED_TASKS];
    size_t count;
    /* The other pending futures, but for those that only stand for more. It may count more. */
    uintptr_t futures[MAX_AWAITED_FUTURES];
    size_t future_count;
    bool is_over;             /* all that it awaits is done, so its loop has only to run it */
    bool is_complete;         /* it awaits those tasks, and nothing else */
    bool is_whole_group;      /* it waits for a task group to end, and those are all of its tasks */
    bool only_hosts;          /* those are its group's, while it waits for an event or a queue */
    bool job_may_start_tasks; /* so `kind` can change while the task does not move */
} awaited_set;

/* Whether the concurrent.futures.Future at this address belongs to a job that has not started. */
typedef bool (*queued_test)(uintptr_t future);

/* For a suspended task that waits for no task group. `innermost` may be NULL. */
awaited_set task_find_awaited(snapshot *snap, const asyncio_layout *asyncio, const task_head *task,
                              const task_frame *innermost, queued_test is_queued);
