/* wait_table.h: the locks that have waiters, and the other waits that may be part of a deadlock.
 * Threads and tasks are entered as they are sampled.
 *
 * Ownership: a sampler with `locks` owns one. All zeros is an empty table.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_CONTENDED_LOCKS at once. The waits for any more are still sampled, but have no
 *            holder. Likewise 1,024 threads that wait for a thread or a job, and as many tasks that
 *            await each other.
 */
#pragma once

#include "interp/locks/holds.h"
#include "profile/window.h"

enum {
    MAX_CONTENDED_LOCKS = 256,
    /* Thousands of tasks may wait for one semaphore. Any of the latest shows that it is contended.
     */
    TASK_WAITERS_KEPT = 8,
};

typedef struct {
    blocking_wait wait; /* of its latest waiter, as is the name */
    size_t name_size;
    char name[SITE_NAME_BYTES];
    size_t thread_waiters;
    task_ref task_waiters[TASK_WAITERS_KEPT]; /* some may have moved on */
    size_t tasks_seen;
    int64_t awaited_at_ns; /* by a task */
    int64_t weight_ns; /* the time that this tick stands for; 0 if it is not sampled at this one */
    size_t holder_count; /* when it was last sampled */
    size_t holders_sought;
    size_t places; /* the most holders that it has had lately */
    size_t samples;
    int64_t held_at_ns; /* when it last had one */
} contended_lock;

typedef struct {
    lock_reader reader;
    addr_map locks;        /* to contended_lock */
    addr_map joiners;      /* the addresses of the threads that wait for a thread or a job */
    addr_map await_cycles; /* the tasks that were in one when they were last read */
    addr_map deadlocked;   /* from a task to the number of its deadlock */
    addr_map parked_at;    /* see thread_wait.c */
    int64_t tasks_visited_at_ns;
    uint64_t overflows;
} wait_table;

/* NULL if there is no room. lock_waiters.h decides how long the entry lasts. */
contended_lock *wait_table_enter(wait_table *table, const blocking_wait *wait, text name);
void wait_table_remove(wait_table *table, contended_lock *lock);

void wait_table_note_task(wait_table *table, task_ref task, const blocking_wait *wait, text name,
                          bool is_in_cycle);
void wait_table_note_joiner(wait_table *table, uintptr_t thread);
void wait_table_free(wait_table *table);

/* What a sampled_task keeps of the lock that it waits for. */
static inline uint32_t lock_tag(uintptr_t lock)
{
    return (uint32_t)(lock >> 3) | 1;
}

static inline uint32_t wait_table_deadlock_of(const wait_table *table, task_ref task)
{
    return task != 0 ? (uint32_t)(uintptr_t)addr_map_get(&table->deadlocked, task) : 0;
}

/* NULL unless it is sampled at this tick. */
static inline contended_lock *wait_table_due_lock(const wait_table *table, uintptr_t address)
{
    contended_lock *lock = addr_map_get(&table->locks, address);
    return lock != NULL && lock->weight_ns > 0 ? lock : NULL;
}

static inline text lock_name(const contended_lock *lock)
{
    return (text){lock->name, lock->name_size};
}

/* Writes the keys of a map of this table, so that the caller may change it. Returns how many. */
size_t wait_table_keys(const addr_map *map, uint64_t *keys, size_t most);

labels_id labels_with_lock(window *win, labels_id labels, text name);
labels_id labels_with_deadlock(window *win, labels_id labels, uint32_t number); /* 0 for none */
