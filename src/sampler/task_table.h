/* task_table.h: samples the suspended tasks, with a bounded amount of work for each tick.
 *
 * Reading the task list adds and removes tasks. Reading a task charges all the time since its last
 * read to what it awaits now. With few tasks both happen at every tick. With many they are spread
 * over several ticks, and the totals stay right. While no loop takes a step, nothing is read.
 *
 * Ownership: the table owns its sampled_tasks.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_TASKS. The time of a task that ends before its first read goes to <overflow>.
 */
#pragma once

#include "interp/asyncio/task_list.h"
#include "sampler/sampled_task.h"

/* The owner sets the first two fields; `shared` needs its reader, renderer and both moments. */
typedef struct {
    tasks_shared shared;
    int64_t work_per_tick; /* on average, in the units of safe_reader.work */

    addr_map by_address;
    buffer tasks; /* of sampled_task pointers, oldest first */
    size_t turn;
    size_t new_below; /* tasks below this index may never have been read */

    task_list list;
    uint64_t list_epoch;
    uint64_t list_number;
    uint64_t registry_version;
    uint64_t outside_version;
    buffer rings;

    uint64_t epoch; /* rises whenever tasks may have changed */
    size_t unread;  /* in this epoch */

    int64_t debt; /* work that ticks must pay off before any more is done */
    int64_t work_before_listing;
    size_t reads_since_listing;
} task_table;

/* Call after the threads' tick, with its result. `closing` puts all time so far into the window. */
void task_table_tick(task_table *table, tick_state *tick, const thread_table *threads,
                     bool may_have_changed, bool closing);
void task_table_free(task_table *table);

static inline size_t task_count(const task_table *table)
{
    return table->tasks.size / sizeof(sampled_task *);
}

static inline sampled_task **tasks_of(const task_table *table)
{
    return (sampled_task **)(void *)table->tasks.bytes;
}
