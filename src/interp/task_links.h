/* task_links.h: who awaits whom, worked out from the callbacks that asyncio itself installs.
 *
 * A task that awaits a future has put its wake-up among that future's callbacks. gather(), wait(),
 * wait_for(), shield() and TaskGroup put a future of their own in between, and a callback on the
 * child that leads to it. Answers are void if a read was deferred.
 */
#pragma once

#include "interp/tasks.h"

enum {
    MAX_PARENTS = 64
};

/* How many tasks await this one, up to MAX_PARENTS. *first is the one that began to earliest. */
size_t task_find_parents(snapshot *snap, const asyncio_layout *asyncio, const future_head *task,
                         uintptr_t *first);

/* Whether a suspended task awaits another. The two arguments describe its innermost coroutine. */
bool task_awaits_task(snapshot *snap, const asyncio_layout *asyncio, const future_head *task,
                      uintptr_t code, uintptr_t frame);
