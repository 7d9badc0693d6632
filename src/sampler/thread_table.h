/* thread_table.h: finds the threads, and decides which of them to poll at each tick.
 *
 * A thread that has run lately is hot, and is polled every time. The cold ones take turns, and all
 * are searched at once when the process has used CPU that no hot thread explains.
 *
 * Ownership: the table owns its sampled_threads. All zeros is an empty table.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_THREADS; the CPU of any more goes to <other threads>.
 */
#pragma once

#include "base/buffer.h"
#include "sampler/sampled_thread.h"

enum {
    MAX_THREADS = 16384
};

typedef struct {
    buffer hot; /* of sampled_thread pointers */
    buffer cold;
    addr_map by_address;
    thread_accounts accounts;
    thread_list known; /* as of the last complete walk */
    uint64_t newest_id;

    size_t cold_turn;
    uint64_t searched_switches;
    int64_t foreign_cpu_ns; /* the process's CPU that is neither ours nor a sampled thread's */
    int64_t reported_foreign_cpu_ns;
    int64_t looked_at; /* a tick */
    int64_t clock_debt;
    int64_t search_debt[2];
    bool suspects_a_waking;
    size_t span_turn;
    size_t spans_unchecked;
    uint64_t spans_version;
    size_t name_turn;
    int64_t names_checked_at_ns;
} thread_table;

/* Notes every thread's CPU clock, so that sampling counts from now. */
void thread_table_start(thread_table *table, workbench *bench);

/* With `everyone`, cold threads are polled too. */
void thread_table_tick(thread_table *table, workbench *bench, bool everyone);

/* Has the thread read at this tick or the next, even if it is cold and has not run. */
void thread_table_read_soon(thread_table *table, sampled_thread *t);

/* After a tick of everyone: puts all time up to now into the window, and lets go of its ids. */
void thread_table_close_window(thread_table *table, workbench *bench);

/* Adds the <other threads> sample of the open window, and returns its CPU. */
int64_t thread_table_add_foreign_cpu(const thread_table *table, renderer *r);

void thread_table_free(thread_table *table);

/* Threads that run a loop or have created tasks are always among the hot ones. */
static inline size_t thread_count(const buffer *list)
{
    return list->size / sizeof(sampled_thread *);
}

static inline sampled_thread **threads_in(const buffer *list)
{
    return (sampled_thread **)(void *)list->bytes;
}

/* Counts round and round. The table is not empty. */
static inline sampled_thread *nth_thread(const thread_table *table, size_t n)
{
    size_t hot = thread_count(&table->hot);
    n %= hot + thread_count(&table->cold);
    return n < hot ? threads_in(&table->hot)[n] : threads_in(&table->cold)[n - hot];
}
