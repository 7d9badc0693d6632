/* task_table.h: the suspended tasks' samples, for a bounded amount of work per tick.
 *
 * Each task has an account: the moment up to which its time is charged. A census opens and closes
 * accounts, and a visit charges everything since the last one to what the task awaits now. With few
 * tasks both happen at every tick; with many they are spread out, and totals stay right. While no
 * loop takes a step, nothing is read at all.
 *
 * Ownership: the table owns its accounts. All zeros is an empty table.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_TASKS. The time of a task that ends before its first visit goes to <overflow>.
 */
#pragma once

#include "interp/asyncio/task_list.h"
#include "sampler/sampled_task.h"

typedef struct {
    task_calendar calendar;
    addr_map by_address;
    buffer accounts; /* pointers, in the order of the census */
    size_t turn;
    size_t newcomers; /* the accounts below this index may hold one that was never visited */

    task_list census;
    uint64_t census_epoch;
    uint64_t census_count;
    uint64_t registry_version;
    uint64_t outside_version;

    uint64_t epoch;   /* rises whenever tasks may have changed */
    size_t unvisited; /* in this epoch */

    int64_t debt; /* of the reader's work: no more is done until ticks have paid it off */
    int64_t work_before_census;
    size_t visits_since_census;

    buffer rings;
    read_plan plan;
} task_table;

/* After the threads' tick. With `closing`, puts all time up to now into the window. */
void task_table_tick(task_table *table, workbench *bench, const thread_table *threads,
                     bool closing);
void task_table_free(task_table *table);

static inline size_t account_count(const task_table *table)
{
    return table->accounts.size / sizeof(task_account *);
}

static inline task_account **accounts_of(const task_table *table)
{
    return (task_account **)(void *)table->accounts.bytes;
}
