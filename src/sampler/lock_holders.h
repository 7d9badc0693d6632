/* lock_holders.h: charges the time for which a lock has a waiter to its holder, or to a marker.
 * Nothing is read while no lock has a waiter.
 *
 * Ownership: a sampler owns one. All zeros is empty.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    those of holder_search.h. Until it is found, a holder is unknown.
 */
#pragma once

#include "sampler/holder_search.h"

/* Call after the tasks' tick. With `is_exhaustive` there are no limits on the search. */
void lock_holders_tick(lock_holders *holders, const sampler_tables *tables, bool is_exhaustive);

/* Of a lock that has one owner at a time and has a waiter; NULL if that is unknown. */
const lock_hold *lock_holder_of(const lock_holders *holders, uintptr_t lock);

/* Whether this is the hold, or one of the holds, that `lock` is charged to. */
bool lock_hold_counts(const lock_holders *holders, const lock_hold *hold,
                      const contended_lock *lock);

void lock_holders_forget_window(lock_holders *holders);
void lock_holders_free(lock_holders *holders);
