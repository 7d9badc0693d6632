/* deadlocks.h: finds cycles of waits that have lasted, labels their members' samples, and says each
 * once on stderr.
 *
 * A search starts from the holders of contended locks, from threads that wait for a thread or a
 * job, and from tasks that await each other. Every cycle has one of those.
 *
 * Ownership: a sampler owns one. All zeros is empty.
 * Threads:   one sampler. Which deadlocks have been said is shared by all, with no lock.
 * Fork:      the child abandons it.
 * Limits:    64 deadlocks at once. A search is made ten times a second, or less often if it would
 *            take more than 0.2% of a core.
 */
#pragma once

#include "sampler/deadlock_text.h"

#define DEADLOCK_AFTER_NS (200 * NS_PER_MS)

enum {
    MAX_DEADLOCKS = 64
};

typedef struct {
    uint32_t number;
    int64_t found_at_ns;
    buffer members; /* deadlock_member[] */
} deadlock;

typedef struct deadlocks {
    bool is_quiet; /* the owner may set this */
    deadlock all[MAX_DEADLOCKS];
    size_t count;
    uint32_t ever;
    int64_t search_at_ns;
    wait_graph graph;
} deadlocks;

/* Call after the holders' tick. */
void deadlocks_tick(deadlocks *found, const sampler_tables *tables, const lock_holders *holders);

/* Searches at once. Returns whether there is also a cycle that is still too young to count. */
bool deadlocks_search_now(deadlocks *found, const sampler_tables *tables,
                          const lock_holders *holders);

uint32_t deadlock_number_of(const sampler_tables *tables, party who); /* or 0 */

void deadlocks_free(deadlocks *found);
