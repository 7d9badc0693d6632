/* task_slow.h: keeps the tasks of slow requests in a set that is visited at every tick. Each that
 * has moved is read, so their time has the request's id and is never an estimate.
 *
 * The task that began a request joins when that is chosen, and so at once does any that a member
 * awaits. Those moments have nothing to do with the visits to the active set. So to that set such a
 * task has simply ended, and one that comes back is simply new, and its estimates stay unbiased.
 *
 * Ownership: the task table owns it. All zeros is empty.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    128 tasks, and 32 of one request. The others stay active or idle.
 */
#pragma once

#include "sampler/slow_requests.h"
#include "sampler/task_pace.h"
#include "sampler/task_sets.h"

typedef struct {
    slow_requests requests;
    task_pages joining; /* empty between calls */
} slow_tasks;

/* Call before the other sets are visited. */
void slow_tasks_visit(slow_tasks *slow, task_sets *sets, task_visitor *visitor, task_pace *pace,
                      tick_state *tick, bool closing);

/* For an active task that has just been visited. True if the slow set now has a copy of it. */
bool slow_tasks_adopt(slow_tasks *slow, task_sets *sets, sampled_task *t, moment now);

/* Call after the other sets are visited. Members leave if they or their requests have ended. */
void slow_tasks_release(slow_tasks *slow, task_sets *sets, moment now, moment active_seen_at);

void slow_tasks_free(slow_tasks *slow);
