/* lock_waiters.h: decides which locks have a waiter at a tick, and how much time that stands for.
 *
 * Threads are known at every tick. Tasks are known only at a visit to the active ones, so a lock
 * for which only tasks wait is sampled then, for the time since the last visit.
 *
 * Ownership: what it keeps is in the wait table.
 * Threads:   one sampler, after the tasks' tick.
 */
#pragma once

#include "sampler/parties.h"

/* Sets the `weight_ns` of every lock, and removes those that are no longer contended. Writes those
 * that have a weight, and returns how many. `is_exact` keeps no other, and waits for no visit. */
size_t lock_waiters_tick(const sampler_tables *tables, bool is_exact,
                         contended_lock *due[MAX_CONTENDED_LOCKS]);

static inline bool are_tasks_current(const sampler_tables *tables)
{
    return tables->tasks->pace.active_seen_at.tick == tables->tick->now.tick;
}
