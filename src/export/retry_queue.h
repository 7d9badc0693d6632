/* retry_queue.h: sends encoded profiles to one destination, with retries, and reports failures.
 *
 * Ownership: the queue owns its destination and every body added to it.
 * Threads:   the export thread alone; no lock inside.
 * Fork:      the child reads only `to`, which is cleared before the destination is destroyed.
 * Limits:    those below. The oldest profile is dropped to make room, but never the newest or the
 *            one being sent.
 *
 * `drains` is the number of exporter_drain() calls so far. A drain skips the backoff of each
 * profile that was submitted, or last failed, before it. The receiver's Retry-After still applies.
 */
#pragma once

#include "base/log.h"
#include "export/destinations/destination.h"

enum {
    RETRY_QUEUE_MAX_PROFILES = 16,
    RETRY_QUEUE_MAX_BYTES = 16 << 20,
    RETRY_QUEUE_MAX_ATTEMPTS = 5,
};

#define NEVER INT64_MAX

typedef struct {
    buffer body;
    uint64_t drains_seen; /* `drains` when it was submitted, or last failed */
    int64_t due_ns;
    int attempts;
    bool is_sending;
    bool is_checkpoint; /* tried once, and not counted */
} queued_profile;

typedef struct {
    destination *_Atomic to;
    int64_t first_retry_ns;
    int64_t throttled_until_ns;                        /* as the receiver asked, with Retry-After */
    queued_profile profiles[RETRY_QUEUE_MAX_PROFILES]; /* oldest first */
    size_t count;
    int64_t progress_ns; /* when the attempt under way last made progress */
    uint64_t random;
    log_limiter limiter;
    log_limiter warning_limiter; /* so that a receiver's warnings cannot hide a failure */
    delivery_stats stats;
    int64_t error_ns; /* when stats.last_error was written */
} retry_queue;

void retry_queue_open(retry_queue *queue, destination *to, int64_t first_retry_ns);

/* Takes the body, and leaves it empty. */
void retry_queue_add(retry_queue *queue, buffer *body, uint64_t drains, bool is_checkpoint);

/* Counts and reports a window that could not be encoded. */
void retry_queue_add_failure(retry_queue *queue, int error);

/* Does a little work, and returns the monotonic time at which there will be more, or NEVER. */
int64_t retry_queue_step(retry_queue *queue, uint64_t drains);

/* How many drains have nothing left to wait for in this queue. UINT64_MAX if it is empty, or if the
 * receiver's Retry-After ends later than a drain would wait. */
uint64_t retry_queue_drains_done(const retry_queue *queue);

/* Drops what is left and destroys the destination. `stats` stays readable. */
void retry_queue_close(retry_queue *queue, uint64_t drains);
