/* thread_wait.h: what a thread was waiting for at its last sample, and since when it has stood
 * there.
 *
 * Ownership: one for each sampled thread; all zeros at first. _end() must be called before it goes.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 */
#pragma once

#include "sampler/thread_activity.h"
#include "sampler/tick.h"
#include "sampler/wait_table.h"

typedef struct {
    blocking_wait wait;
    contended_lock *lock; /* counts this thread among its waiters; or NULL */
    uint64_t position;    /* a hash of its frames and its request; 0 if it is not known */
    int64_t stood_since_ns;
    uint32_t deadlock; /* its number, or 0 */
    bool may_hold_locks;
    bool has_waited;   /* for a lock, ever; so it is a likely holder */
    bool is_inspected; /* for the locks that it holds, since its last sample */
} thread_wait;

/* For a thread that has been read, after its activity. `table` may be NULL. Returns `labels`, with
 * those of its wait. */
labels_id thread_wait_update(thread_wait *own, wait_table *table, const tick_state *tick,
                             snapshot *snap, const thread_capture *capture,
                             const thread_activity *activity, labels_id labels);

/* For a thread that is running, could not be read, or has gone. */
void thread_wait_end(thread_wait *own);
void thread_wait_note_move(thread_wait *own, const tick_state *tick);
