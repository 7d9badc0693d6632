/* task_list.h: lists the addresses of all unfinished tasks, at a tenth of the cost of reading them.
 *
 * Ownership: the caller owns the list; all zeros is an empty one.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_TASKS. A task may be listed twice, and a listed one may be gone when it is read.
 */
#pragma once

#include "base/addr_map.h"
#include "base/buffer.h"
#include "interp/asyncio/tasks.h"

enum {
    MAX_TASKS = 1 << 17
};

typedef struct {
    buffer tasks;     /* of uintptr_t */
    bool is_complete; /* false if tasks may be missing: the registry changed, or a read failed */
    bool hit_limit;
    addr_map nodes_by_address;
    buffer nodes;
} task_list;

/* `rings` are the heads of the threads' task rings. Resets the snapshot. */
void task_list_read(task_list *list, snapshot *snap, const asyncio_layout *asyncio,
                    const uintptr_t *rings, size_t ring_count);
void task_list_free(task_list *list);

/* Up to 3.13, changes when a task is created. Later versions show that in a thread's ring. */
uint64_t task_registry_version(snapshot *snap, const asyncio_layout *asyncio);

static inline size_t task_list_count(const task_list *list)
{
    return list->tasks.size / sizeof(uintptr_t);
}

static inline uintptr_t *task_list_tasks(const task_list *list)
{
    return (uintptr_t *)(void *)list->tasks.bytes;
}
