/* task_links.h: finds which task awaits which, from the callbacks that asyncio itself installs.
 *
 * A task that awaits a future adds its wakeup method to that future's callbacks. gather(), wait(),
 * wait_for(), shield() and TaskGroup put an outer future in between, and give the child a callback
 * that refers to it. A result is invalid if any read was deferred.
 */
#pragma once

#include "interp/asyncio/tasks.h"

enum {
    MAX_PARENTS = 64
};

/* How many tasks await this one, up to MAX_PARENTS. *first is the one that has waited longest. */
size_t task_find_parents(snapshot *snap, const asyncio_layout *asyncio, const future_head *task,
                         uintptr_t *first);

typedef enum {
    AWAITS_OTHER,
    AWAITS_TASK,
    AWAITS_QUEUED_JOB,
} awaited_kind;

/* Whether the concurrent.futures.Future at this address belongs to a job that has not started. */
typedef bool (*queued_test)(uintptr_t future);

/* `code` and `frame` are those of a suspended task's innermost coroutine. */
awaited_kind task_find_awaited(snapshot *snap, const asyncio_layout *asyncio,
                               const future_head *task, uintptr_t code, uintptr_t frame,
                               queued_test is_queued);
