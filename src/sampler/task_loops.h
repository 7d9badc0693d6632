/* task_loops.h: the loops and hubs that are running at this tick, and their threads.
 *
 * Ownership: it borrows the threads until the thread table's next tick. All zeros is empty.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 */
#pragma once

#include "sampler/thread_table.h"

typedef struct {
    sampled_thread *thread;
    /* Changes with whatever a task's sample takes from its thread. It outlasts a window's ids. */
    uint64_t stamp;
} task_loop;

typedef struct {
    buffer threads; /* of sampled_thread pointers */
    buffer loops;   /* of task_loop */
    addr_map by_address;
    uint64_t stamp; /* of them all */
    buffer sources; /* for task_list_read() */
} task_loops;

void task_loops_find(task_loops *loops, const thread_table *threads);

/* `loop` is a task_head's. NULL if it is not running. */
const task_loop *task_loops_get(const task_loops *loops, uintptr_t loop);

/* If no loop has begun or ended a step since its thread was read, no task can have moved. */
bool task_loops_stood_still(const task_loops *loops, snapshot *snap);

void task_loops_free(task_loops *loops);
