/* task_list.h: lists the address of every unfinished task, at a tenth of the cost of reading
 * them.
 *
 * Ownership: the caller owns the census; all zeros is an empty one.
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
    bool is_complete; /* false if the registry changed under us, so that some are missing */
    bool hit_limit;
    addr_map places;
    buffer nodes;
} task_list;

/* `rings` are the heads of the threads' task rings. Resets the snapshot. */
void task_list_read(task_list *census, snapshot *snap, const asyncio_layout *asyncio,
                    const uintptr_t *rings, size_t ring_count);
void task_list_free(task_list *census);

/* Changes when a task is created, on versions where no thread's ring would show that. */
uint64_t task_registry_version(snapshot *snap, const asyncio_layout *asyncio);

static inline size_t task_list_count(const task_list *census)
{
    return census->tasks.size / sizeof(uintptr_t);
}

static inline uintptr_t *task_list_tasks(const task_list *census)
{
    return (uintptr_t *)(void *)census->tasks.bytes;
}
