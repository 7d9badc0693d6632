#include "sampler/task_sets.h"

task_place task_sets_find(const task_sets *sets, task_ref task)
{
    task_place at = {0};
    for (task_set set = 0; set < TASK_SETS && at.task == NULL; set++) {
        at.set = set;
        at.task = task_pages_find(&sets->of[set], task, &at.page);
    }
    return at;
}

size_t task_sets_count(const task_sets *sets)
{
    size_t count = 0;
    for (task_set set = 0; set < TASK_SETS; set++) {
        count += sets->of[set].task_count;
    }
    return count;
}

/* A visit gives every active task all the time since the last one. If a task that has joined since
 * got less, a short wait that began as it joined would be undercounted. The overlap is taken back
 * when it is demoted. */
bool task_sets_promote(task_sets *sets, sampled_task *t, moment at, moment active_seen_at)
{
    t->moved_at = later_of(at, t->charged_until);
    t->is_joining = t->has_moved = true;
    return task_pages_add(&sets->of[SET_ACTIVE], t, active_seen_at);
}

bool task_sets_demote(task_sets *sets, sampled_task *t, task_set to, moment now)
{
    t->moved_at = now;
    t->is_listed = false;
    t->charged_until =
        time_add(t->charged_until, (elapsed){t->overlap_us * NS_PER_US, t->overlap_ticks});
    t->overlap_us = t->overlap_ticks = 0;
    return task_pages_add(&sets->of[to], t, now);
}

void task_sets_free(task_sets *sets)
{
    for (task_set set = 0; set < TASK_SETS; set++) {
        task_pages_free(&sets->of[set]);
    }
}
