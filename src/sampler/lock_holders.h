/* lock_holders.h: finds who holds each lock that has a waiter, and charges them the tick.
 *
 * Nothing is read while no lock has a waiter. Otherwise threads and tasks are inspected for open
 * `with` blocks until every such lock has a holder. What an inspection finds stands until that
 * party moves, so one that sleeps is read only once.
 *
 * Ownership: a sampler owns one. All zeros is empty.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    a tick inspects up to 48 threads and 48 tasks, and looks through 256 cold threads and
 *            about 2,000 tasks for them. Until it is found, a holder is unknown. 1,024 holds.
 */
#pragma once

#include "sampler/parties.h"

typedef struct {
    uintptr_t lock;
    party holder;
    int64_t found_at; /* a tick */
    bool is_rendered; /* the next two are ids in the open window */
    stack_id stack;
    labels_id labels;
} lock_hold;

typedef struct lock_holders {
    buffer holds; /* lock_hold[], the oldest first; also of locks that nobody waits for */
    size_t hot_turn, cold_turn;
    size_t page_turns[TASK_SETS];
} lock_holders;

/* Call after the tasks' tick. With `is_exhaustive` there are no limits on the search. */
void lock_holders_tick(lock_holders *holders, const sampler_tables *tables, bool is_exhaustive);

/* Of a lock that has one owner at a time and has a waiter; NULL if that is unknown. */
const lock_hold *lock_holder_of(const lock_holders *holders, uintptr_t lock);

/* Whether this is the hold, or one of the holds, that `lock` is charged to. */
bool lock_hold_counts(const lock_holders *holders, const lock_hold *hold,
                      const contended_lock *lock);

void lock_holders_forget_window(lock_holders *holders);
void lock_holders_free(lock_holders *holders);
