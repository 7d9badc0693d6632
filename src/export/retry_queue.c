#include "export/retry_queue.h"

#include "base/hash.h"
#include "os/clock.h"
#include "os/error.h"

#include <stdio.h>

/* An attempt under way is looked at again after a quarter of the time for which it has stood still.
 * Waiting on its socket instead would need a descriptor through which to interrupt the wait, and
 * application threads would be writing to a number that the application may have taken over. */
#define MIN_NAP_NS (200 * NS_PER_US)
#define MAX_NAP_NS (50 * NS_PER_MS)

/* Every worker of a fleet that is being throttled would spend this at its exit. */
#define MAX_QUIET_IN_DRAIN_NS (2 * NS_PER_S)

void retry_queue_open(retry_queue *box, destination *to, int64_t first_retry_ns)
{
    *box = (retry_queue){
        .to = to,
        .first_retry_ns = first_retry_ns,
        .random = destination_unique_bits(),
    };
}

static void report(retry_queue *box, const char *cause)
{
    snprintf(box->stats.last_error, sizeof box->stats.last_error,
             "cannot deliver a profile to %s: %s", box->to->name, cause);
    box->error_ns = clock_monotonic_ns();
    log_message(LOG_WARNING, &box->limiter, "%s", box->stats.last_error);
}

static void remove_parcel(retry_queue *box, parcel *gone)
{
    buffer_free(&gone->body);
    box->count--;
    memmove(gone, gone + 1, (size_t)(box->parcels + box->count - gone) * sizeof *gone);
}

static bool has_room(const retry_queue *box, size_t bytes)
{
    for (size_t i = 0; i < box->count; i++) {
        bytes += box->parcels[i].body.size;
    }
    return box->count < OUTBOX_MAX_PROFILES && bytes <= OUTBOX_MAX_BYTES;
}

void retry_queue_add(retry_queue *box, buffer *body, uint64_t round)
{
    while (!has_room(box, body->size)) {
        size_t oldest = box->count > 0 && box->parcels[0].sending ? 1 : 0;
        if (oldest == box->count) {
            break;
        }
        remove_parcel(box, &box->parcels[oldest]);
        box->stats.dropped++;
        report(box, "too many are waiting, so the oldest was dropped");
    }
    box->parcels[box->count++] = (parcel){.body = buffer_take(body), .round = round};
}

void retry_queue_add_failure(retry_queue *box, int error)
{
    char cause[CAUSE_BYTES];
    describe_errno(error, cause, sizeof cause);
    box->stats.failed++;
    report(box, cause);
}

static int64_t due_ns_of(const parcel *waiting, uint64_t round)
{
    return waiting->round < round ? 0 : waiting->due_ns;
}

/* The one being sent; else the one longest owed an attempt; else the one that is due first. */
static parcel *next_parcel(retry_queue *box, uint64_t round)
{
    parcel *next = NULL;
    for (parcel *each = box->parcels; each < box->parcels + box->count; each++) {
        if (each->sending) {
            return each;
        }
        if (next == NULL || each->round < next->round ||
            (each->round == next->round && due_ns_of(each, round) < due_ns_of(next, round))) {
            next = each;
        }
    }
    return next;
}

/* Four times longer after each failure, and then from half to one and a half times that, so that
 * the processes of one host do not all return together. */
static int64_t backoff_ns(retry_queue *box, int attempts)
{
    int64_t mean_ns = box->first_retry_ns << (2 * (attempts - 1));
    return (mean_ns / 2) + (int64_t)(random_next(&box->random) % (uint64_t)mean_ns);
}

static void end_attempt(retry_queue *box, parcel *sent, attempt_state state, uint64_t round)
{
    sent->sending = false;
    sent->attempts++;
    if (state == ATTEMPT_FAILED && sent->attempts < OUTBOX_MAX_ATTEMPTS) {
        sent->round = round;
        sent->due_ns = clock_monotonic_ns() + backoff_ns(box, sent->attempts);
        return;
    }
    if (state == ATTEMPT_DELIVERED) {
        box->stats.ok++;
        log_message(LOG_DEBUG, NULL, "delivered %zu bytes to %s", sent->body.size, box->to->name);
    } else {
        box->stats.failed++;
    }
    remove_parcel(box, sent);
}

int64_t retry_queue_step(retry_queue *box, uint64_t round)
{
    parcel *next = next_parcel(box, round);
    if (next == NULL) {
        return NEVER;
    }
    int64_t now_ns = clock_monotonic_ns();
    if (!next->sending) {
        int64_t due_ns = due_ns_of(next, round);
        due_ns = due_ns > box->quiet_until_ns ? due_ns : box->quiet_until_ns;
        if (due_ns > now_ns) {
            return due_ns;
        }
        next->sending = true;
        box->moved_ns = now_ns;
    }
    attempt_notes notes = {0};
    size_t size = next->body.size;
    attempt_state state = box->to->send(box->to, &next->body, &notes);
    if (next->body.size < size) { /* a part has arrived, and the next has attempts of its own */
        next->attempts = 0;
    }
    if (notes.cause[0] != '\0' && state == ATTEMPT_DELIVERED) {
        log_message(LOG_WARNING, &box->warning_limiter, "%s took a profile, with a warning: %s",
                    box->to->name, notes.cause);
    } else if (notes.cause[0] != '\0') {
        report(box, notes.cause);
    }
    if (state == ATTEMPT_WAITING) {
        int64_t nap_ns = MIN_NAP_NS + ((now_ns - box->moved_ns) / 4);
        return clock_monotonic_ns() + (nap_ns < MAX_NAP_NS ? nap_ns : MAX_NAP_NS);
    }
    box->moved_ns = now_ns;
    if (notes.retry_after_ns > 0) {
        box->quiet_until_ns = clock_monotonic_ns() + notes.retry_after_ns;
    }
    if (state != ATTEMPT_MOVING) {
        end_attempt(box, next, state, round);
    }
    return now_ns;
}

uint64_t retry_queue_oldest_round(const retry_queue *box)
{
    uint64_t oldest = UINT64_MAX;
    if (box->quiet_until_ns > clock_monotonic_ns() + MAX_QUIET_IN_DRAIN_NS) {
        return oldest;
    }
    for (size_t i = 0; i < box->count; i++) {
        oldest = box->parcels[i].round < oldest ? box->parcels[i].round : oldest;
    }
    return oldest;
}

void retry_queue_close(retry_queue *box, uint64_t round)
{
    /* The last flush can give up on a silent server just before the attempt itself would. */
    if (retry_queue_oldest_round(box) < round) {
        report(box, "timed out while the profiler was stopping");
    }
    destination *to = atomic_exchange(&box->to, NULL);
    to->destroy(to);
    box->stats.dropped += box->count;
    while (box->count > 0) {
        remove_parcel(box, &box->parcels[box->count - 1]);
    }
}
