/* task_links.h: who awaits whom, worked out from the callbacks that asyncio itself installs.
 *
 * A task that awaits a future has put its wake-up among that future's callbacks. gather(), wait(),
 * wait_for(), shield() and TaskGroup put a future of their own in between, and a callback on the
 * child that leads to it. Answers are void if a read was deferred.
 */
#pragma once

#include "interp/asyncio/tasks.h"

enum {
    MAX_PARENTS = 64
};

/* How many tasks await this one, up to MAX_PARENTS. *first is the one that began to earliest. */
size_t task_find_parents(snapshot *snap, const asyncio_layout *asyncio, const future_head *task,
                         uintptr_t *first);

typedef enum {
    AWAITS_OTHER,
    AWAITS_TASK,
    AWAITS_QUEUED_JOB,
} awaited_kind;

/* Whether the concurrent.futures.Future at this address is that of a job which has not started. */
typedef bool (*queued_test)(uintptr_t future);

/* `code` and `frame` are those of a suspended task's innermost coroutine. */
awaited_kind task_find_awaited(snapshot *snap, const asyncio_layout *asyncio,
                               const future_head *task, uintptr_t code, uintptr_t frame,
                               queued_test is_queued);
