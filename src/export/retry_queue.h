/* retry_queue.h: the encoded profiles that wait for one destination, with their retries and
 * messages.
 *
 * Ownership: the retry_queue owns its destination and every body added to it.
 * Threads:   the export thread alone; no lock inside.
 * Fork:      the child reads only `to`, which is cleared before it is destroyed.
 * Limits:    OUTBOX_MAX_PROFILES and OUTBOX_MAX_BYTES. The oldest profile makes room, but the
 *            newest and the one being sent always stay. OUTBOX_MAX_ATTEMPTS for each.
 *
 * A round is the number of exporter_drain() calls so far. A profile remembers the round in which it
 * was submitted or last failed, and a later round owes it an attempt at once. Only the
 * receiver's own Retry-After comes before that.
 */
#pragma once

#include "base/log.h"
#include "export/destination.h"

enum {
    OUTBOX_MAX_PROFILES = 16,
    OUTBOX_MAX_BYTES = 16 << 20,
    OUTBOX_MAX_ATTEMPTS = 5,
};

#define NEVER INT64_MAX

typedef struct {
    buffer body;
    uint64_t round;
    int64_t due_ns;
    int attempts;
    bool sending;
} parcel;

typedef struct {
    destination *_Atomic to;
    int64_t first_retry_ns;
    int64_t quiet_until_ns;              /* as the receiver asked, with Retry-After */
    parcel parcels[OUTBOX_MAX_PROFILES]; /* oldest first */
    size_t count;
    int64_t moved_ns; /* when the attempt under way last made progress */
    uint64_t random;
    log_limiter limiter;
    log_limiter warning_limiter; /* so that a receiver's remarks cannot hide a failure */
    exporter_stats stats;
    int64_t error_ns; /* when stats.last_error was written */
} retry_queue;

void retry_queue_open(retry_queue *box, destination *to, int64_t first_retry_ns);

/* Takes the body, and leaves it empty. */
void retry_queue_add(retry_queue *box, buffer *body, uint64_t round);

/* Counts and reports a window that could not be encoded. */
void retry_queue_add_failure(retry_queue *box, int error);

/* Does a little work, and returns the monotonic time at which there will be more, or NEVER. */
int64_t retry_queue_step(retry_queue *box, uint64_t round);

/* The earliest round that a waiting profile remembers. UINT64_MAX if there is none, or if
 * the receiver wants nothing for longer than a drain would wait. */
uint64_t retry_queue_oldest_round(const retry_queue *box);

/* Drops what is left and destroys the destination. `stats` stays readable. */
void retry_queue_close(retry_queue *box, uint64_t round);
