/* task_list.h: lists asyncio's and Trio's tasks, for a sampler that has not seen their births.
 *
 * Ownership: the caller frees the list's buffer.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_TASKS. A task may be listed twice, and a listed one may have finished.
 */
#pragma once

#include "base/buffer.h"
#include "interp/asyncio/tasks.h"

enum {
    MAX_TASKS = 1 << 18
};

typedef struct {
    buffer tasks;     /* of task_ref */
    bool is_complete; /* false if tasks may be missing: the registry changed, or a read failed */
    bool hit_limit;
} task_list;

/* `sources` are the heads of the threads' rings of tasks, and Trio's runners, each with its kind.
 * `asyncio` may be NULL. Resets the snapshot. */
task_list task_list_read(snapshot *snap, const asyncio_layout *asyncio, const task_ref *sources,
                         size_t source_count);

static inline size_t task_list_count(const task_list *list)
{
    return BUFFER_COUNT(list->tasks, task_ref);
}

static inline task_ref *task_list_tasks(const task_list *list)
{
    return BUFFER_ITEMS(list->tasks, task_ref);
}
