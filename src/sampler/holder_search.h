/* holder_search.h: finds the threads and tasks that hold the locks that have waiters.
 *
 * They are inspected for open `with` blocks, the likeliest first, until every such lock has its
 * holders. What an inspection finds stands until that party moves, so one that sleeps is read only
 * once.
 *
 * Ownership: a sampler owns the holds. All zeros is none.
 * Threads:   one sampler.
 * Fork:      the child abandons them.
 * Limits:    a search inspects up to 48 threads and 48 tasks, and looks through 256 cold threads
 *            and about 600 idle tasks for them. 1,024 holds.
 */
#pragma once

#include "sampler/parties.h"

typedef struct {
    uintptr_t lock;
    party holder;
    bool is_rendered; /* the next two are ids in the open window */
    stack_id stack;
    labels_id labels;
} lock_hold;

typedef struct lock_holders {
    buffer holds;          /* lock_hold[], the oldest first; also of locks that nobody waits for */
    buffer stack_findings; /* a byte for each stack in the open window */
    size_t hot_turn, cold_turn;
    size_t page_turns[TASK_SETS];
} lock_holders;

static inline lock_hold *holds_of(const lock_holders *holders)
{
    return BUFFER_ITEMS(holders->holds, lock_hold);
}

static inline size_t hold_count(const lock_holders *holders)
{
    return BUFFER_COUNT(holders->holds, lock_hold);
}

/* Brings the holds up to date, and sets the `holder_count` of each of those locks. */
void holders_search(lock_holders *holders, const sampler_tables *tables, contended_lock *const *due,
                    size_t count, bool is_exhaustive);
