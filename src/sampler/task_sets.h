/* task_sets.h: the three sets that a task can be in, and what a move between them does to its time.
 *
 * Ownership: it owns its tasks. All zeros is empty.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 */
#pragma once

#include "sampler/task_pages.h"

typedef enum {
    SET_SLOW, /* first, so that its tasks keep their names at a cap */
    SET_ACTIVE,
    SET_IDLE,
    TASK_SETS
} task_set;

typedef struct {
    task_pages of[TASK_SETS];
} task_sets;

typedef struct {
    sampled_task *task; /* NULL if it is in no set */
    task_page *page;
    task_set set;
} task_place;

task_place task_sets_find(const task_sets *sets, task_ref task);
size_t task_sets_count(const task_sets *sets);

/* These two add a copy of the task, and are false when out of memory. The second is for an active
 * task that has just been visited. */
bool task_sets_promote(task_sets *sets, sampled_task *t, moment at, moment active_seen_at);
bool task_sets_demote(task_sets *sets, sampled_task *t, task_set to, moment now);

void task_sets_free(task_sets *sets);
