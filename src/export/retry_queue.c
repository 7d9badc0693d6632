#include "export/retry_queue.h"

#include "base/unique_bits.h"
#include "os/clock.h"
#include "os/error.h"

#include <stdio.h>

/* An attempt is polled again after a quarter of the time since it last made progress. Blocking on
 * its socket instead would need a descriptor to interrupt the wait, and application threads would
 * then write to a number that the application may have closed and reused. */
#define MIN_POLL_NS (200 * NS_PER_US)
#define MAX_POLL_NS (50 * NS_PER_MS)

/* This is short because each worker of a throttled fleet may wait for this long at its exit. */
#define MAX_RETRY_AFTER_IN_DRAIN_NS (2 * NS_PER_S)

void retry_queue_open(retry_queue *queue, destination *to, int64_t first_retry_ns)
{
    *queue = (retry_queue){
        .to = to,
        .first_retry_ns = first_retry_ns,
        .random = unique_bits(),
    };
}

static void report(retry_queue *queue, const char *cause)
{
    snprintf(queue->stats.last_error, sizeof queue->stats.last_error,
             "cannot deliver a profile to %s: %s", queue->to->name, cause);
    queue->error_ns = clock_monotonic_ns();
    log_message(LOG_WARNING, &queue->limiter, "%s", queue->stats.last_error);
}

static void remove_profile(retry_queue *queue, queued_profile *removed)
{
    buffer_free(&removed->body);
    queue->count--;
    memmove(removed, removed + 1,
            (size_t)(queue->profiles + queue->count - removed) * sizeof *removed);
}

static bool has_room(const retry_queue *queue, size_t bytes)
{
    for (size_t i = 0; i < queue->count; i++) {
        bytes += queue->profiles[i].body.size;
    }
    return queue->count < RETRY_QUEUE_MAX_PROFILES && bytes <= RETRY_QUEUE_MAX_BYTES;
}

void retry_queue_add(retry_queue *queue, buffer *body, uint64_t drains, bool is_checkpoint)
{
    while (!has_room(queue, body->size)) {
        size_t oldest = queue->count > 0 && queue->profiles[0].is_sending ? 1 : 0;
        if (oldest == queue->count) {
            break;
        }
        if (!queue->profiles[oldest].is_checkpoint) {
            queue->stats.dropped++;
            report(queue, "too many are waiting, so the oldest was dropped");
        }
        remove_profile(queue, &queue->profiles[oldest]);
    }
    queue->profiles[queue->count++] = (queued_profile){
        .body = buffer_take(body), .drains_seen = drains, .is_checkpoint = is_checkpoint};
}

void retry_queue_add_failure(retry_queue *queue, int error)
{
    char cause[CAUSE_BYTES];
    describe_errno(error, cause, sizeof cause);
    queue->stats.failed++;
    report(queue, cause);
}

static int64_t due_ns_of(const queued_profile *waiting, uint64_t drains)
{
    return waiting->drains_seen < drains ? 0 : waiting->due_ns;
}

/* In order of priority: the profile being sent, the lowest `drains_seen`, the earliest due. */
static queued_profile *next_profile(retry_queue *queue, uint64_t drains)
{
    queued_profile *next = NULL;
    for (queued_profile *each = queue->profiles; each < queue->profiles + queue->count; each++) {
        if (each->is_sending) {
            return each;
        }
        if (next == NULL || each->drains_seen < next->drains_seen ||
            (each->drains_seen == next->drains_seen &&
             due_ns_of(each, drains) < due_ns_of(next, drains))) {
            next = each;
        }
    }
    return next;
}

/* The mean is four times longer after each failure. Jitter of 50% either way keeps the processes of
 * one host from all retrying together. */
static int64_t backoff_ns(retry_queue *queue, int attempts)
{
    int64_t mean_ns = queue->first_retry_ns << (2 * (attempts - 1));
    return (mean_ns / 2) + (int64_t)(random_next(&queue->random) % (uint64_t)mean_ns);
}

static void end_attempt(retry_queue *queue, queued_profile *sent, attempt_state state,
                        uint64_t drains)
{
    if (sent->is_checkpoint) {
        remove_profile(queue, sent);
        return;
    }
    sent->is_sending = false;
    sent->attempts++;
    if (state == ATTEMPT_FAILED && sent->attempts < RETRY_QUEUE_MAX_ATTEMPTS) {
        sent->drains_seen = drains;
        sent->due_ns = clock_monotonic_ns() + backoff_ns(queue, sent->attempts);
        return;
    }
    if (state == ATTEMPT_DELIVERED) {
        queue->stats.ok++;
        log_message(LOG_DEBUG, NULL, "delivered %zu bytes to %s", sent->body.size, queue->to->name);
    } else {
        queue->stats.failed++;
    }
    remove_profile(queue, sent);
}

int64_t retry_queue_step(retry_queue *queue, uint64_t drains)
{
    queued_profile *next = next_profile(queue, drains);
    if (next == NULL) {
        return NEVER;
    }
    int64_t now_ns = clock_monotonic_ns();
    if (!next->is_sending) {
        int64_t due_ns = due_ns_of(next, drains);
        due_ns = due_ns > queue->throttled_until_ns ? due_ns : queue->throttled_until_ns;
        if (due_ns > now_ns) {
            return due_ns;
        }
        next->is_sending = true;
        queue->progress_ns = now_ns;
    }
    attempt_details details = {0};
    size_t size = next->body.size;
    queue->to->is_sending_checkpoint = next->is_checkpoint;
    attempt_state state = queue->to->kind->send(queue->to, &next->body, &details);
    if (next->body.size < size) { /* a part was delivered, so the next part starts afresh */
        next->attempts = 0;
    }
    if (details.cause[0] != '\0' && state == ATTEMPT_DELIVERED) {
        log_message(LOG_WARNING, &queue->warning_limiter, "%s took a profile, with a warning: %s",
                    queue->to->name, details.cause);
    } else if (details.cause[0] != '\0') {
        report(queue, details.cause);
    }
    if (state == ATTEMPT_WAITING) {
        int64_t poll_ns = MIN_POLL_NS + ((now_ns - queue->progress_ns) / 4);
        return clock_monotonic_ns() + (poll_ns < MAX_POLL_NS ? poll_ns : MAX_POLL_NS);
    }
    queue->progress_ns = now_ns;
    if (details.retry_after_ns > 0) {
        queue->throttled_until_ns = clock_monotonic_ns() + details.retry_after_ns;
    }
    if (state != ATTEMPT_PROGRESSING) {
        end_attempt(queue, next, state, drains);
    }
    return now_ns;
}

uint64_t retry_queue_drains_done(const retry_queue *queue)
{
    uint64_t oldest = UINT64_MAX;
    if (queue->throttled_until_ns > clock_monotonic_ns() + MAX_RETRY_AFTER_IN_DRAIN_NS) {
        return oldest;
    }
    for (size_t i = 0; i < queue->count; i++) {
        oldest = queue->profiles[i].drains_seen < oldest ? queue->profiles[i].drains_seen : oldest;
    }
    return oldest;
}

void retry_queue_close(retry_queue *queue, uint64_t drains)
{
    /* The last flush can time out just before the attempt does, which then reports nothing. */
    if (retry_queue_drains_done(queue) < drains) {
        report(queue, "timed out while the profiler was stopping");
    }
    destination_free(atomic_exchange(&queue->to, NULL));
    while (queue->count > 0) {
        queue->stats.dropped += !queue->profiles[queue->count - 1].is_checkpoint;
        remove_profile(queue, &queue->profiles[queue->count - 1]);
    }
}
