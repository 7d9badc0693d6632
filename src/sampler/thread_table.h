/* thread_table.h: finds the threads, and decides which of them to poll at each tick.
 *
 * A thread that has run lately is hot, and is polled at every tick. The others are cold, and are
 * polled when wake_search.h picks them.
 *
 * Ownership: the table owns its sampled_threads. All zeros is an empty table.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_THREADS; the CPU of any more goes to <other threads>.
 */
#pragma once

#include "base/buffer.h"
#include "sampler/wake_search.h"

enum {
    MAX_THREADS = 16384
};

typedef struct {
    buffer hot; /* of sampled_thread pointers; has all that run a loop or have created tasks */
    buffer cold;
    addr_map by_address;
    threads_shared shared;
    bool tasks_may_have_changed;
    thread_list known; /* as of the last complete walk */
    uint64_t newest_id;

    uint64_t jobs_read;
    wake_search search;
    int64_t reported_foreign_cpu_ns; /* foreign CPU is neither ours nor a sampled thread's */
} thread_table;

/* The owner first sets the reader, renderer and threshold in `shared`. This notes every thread's
 * CPU clock, so that sampling counts from now. */
void thread_table_start(thread_table *table, tick_state *tick);

/* With `everyone`, cold threads are polled too. Returns whether any task may have changed. */
bool thread_table_tick(thread_table *table, tick_state *tick, bool everyone);

/* Call before the tick, for each EVENT_CPU. */
void thread_table_take_event(thread_table *table, const tick_state *tick, const event *drained,
                             const window *source);

/* Has the thread read at this tick or the next, even if it is cold and has not run. */
void thread_table_read_soon(thread_table *table, sampled_thread *t);

/* Call after a tick with `everyone`. Puts all time so far into the window, and forgets its ids. */
void thread_table_close_window(thread_table *table, tick_state *tick);

/* Brings the accounts up to the last tick, with the open window's ids. */
void thread_table_charge_jobs(thread_table *table, const tick_state *tick);

/* Call after that, with all samples in `tick->win`, which may be a copy. Gives them their CPU, and
 * adds <other threads>. Returns how much of the foreign CPU the window now holds. */
int64_t thread_table_settle_cpu(thread_table *table, const tick_state *tick);

void thread_table_free(thread_table *table);

static inline size_t thread_count(const buffer *list)
{
    return list->size / sizeof(sampled_thread *);
}

static inline sampled_thread **threads_in(const buffer *list)
{
    return (sampled_thread **)(void *)list->bytes;
}

/* `n` wraps around. The table must not be empty. */
static inline sampled_thread *nth_thread(const thread_table *table, size_t n)
{
    size_t hot = thread_count(&table->hot);
    n %= hot + thread_count(&table->cold);
    return n < hot ? threads_in(&table->hot)[n] : threads_in(&table->cold)[n - hot];
}
