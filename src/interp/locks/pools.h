/* pools.h: reads a ThreadPoolExecutor, for a search for deadlocks. `snap` does not defer. */
#pragma once

#include "interp/locks/lock_reader.h"

typedef struct {
    uintptr_t pool;   /* 0 for a thread that is no worker, or whose pool has been freed */
    uintptr_t future; /* of the job that it is running, or 0 */
} pool_worker;

pool_worker pool_worker_read(snapshot *snap, const py_stack *stack);
size_t pool_worker_count(snapshot *snap, uintptr_t pool);

/* Looks at the first and the last 1,024 jobs in the queue. Resets the snapshot. */
bool pool_has_queued(snapshot *snap, uintptr_t pool, uintptr_t future);
