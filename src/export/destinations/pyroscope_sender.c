#include "export/destinations/pyroscope_sender.h"

#include "base/unique_bits.h"
#include "os/clock.h"

#include <stdio.h>

enum {
    /* The server's defaults, which all of a tenant's processes share. */
    BURST_BYTES = 2 << 20,
    BYTES_PER_SECOND = 4 << 20,

    MAX_REQUEST_COST = BURST_BYTES / 2,
    MAX_REQUEST_PROFILES = 8,
    SHORT_ID_BYTES = 8,
};

/* The limit refills in half a second, so a request that meets it is repeated within the same
 * attempt. Otherwise, workers that exit together would lose their last windows to each other. */
#define PATIENCE_NS (4 * NS_PER_S)
#define JITTER_NS (250 * NS_PER_MS)

#define TOO_MANY_REQUESTS "HTTP status 429"

bool pyroscope_body_append(buffer *body, const pyroscope_profile *profile, const void *request)
{
    return buffer_append(body, profile, sizeof *profile) &&
           buffer_append(body, request, profile->size);
}

static pyroscope_profile profile_at(const buffer *body, size_t offset)
{
    pyroscope_profile profile;
    memcpy(&profile, body->bytes + offset, sizeof profile);
    return profile;
}

static int64_t refill_ns(size_t bytes)
{
    return (int64_t)bytes * NS_PER_S / BYTES_PER_SECOND;
}

/* Returns the cost of the next request, and how many profiles it holds. */
static size_t plan_request(const buffer *body, size_t *count)
{
    size_t cost = 0;
    *count = 0;
    for (size_t offset = 0; offset < body->size && *count < MAX_REQUEST_PROFILES; ++*count) {
        pyroscope_profile next = profile_at(body, offset);
        if (*count > 0 && cost + next.cost > MAX_REQUEST_COST) {
            break;
        }
        cost += next.cost;
        offset += sizeof next + next.size;
    }
    return cost;
}

/* Concatenated protobuf messages parse as one. */
static bool join_profiles(const buffer *body, size_t count, buffer *request)
{
    bool ok = true;
    for (size_t offset = 0; ok && count > 0; count--) {
        pyroscope_profile next = profile_at(body, offset);
        ok = buffer_append(request, body->bytes + offset + sizeof next, next.size);
        offset += sizeof next + next.size;
    }
    return ok;
}

static bool is_named(const pyroscope_profile *profile, const char *cause)
{
    return memmem(cause, strlen(cause), profile->id, SHORT_ID_BYTES) != NULL;
}

static bool names_any(const buffer *body, size_t count, const char *cause)
{
    for (size_t offset = 0; count > 0; count--) {
        pyroscope_profile next = profile_at(body, offset);
        if (is_named(&next, cause)) {
            return true;
        }
        offset += sizeof next + next.size;
    }
    return false;
}

/* Removes the first `count` profiles, but for those that `cause` names. */
static void remove_taken(buffer *body, size_t count, const char *cause)
{
    for (size_t offset = 0; count > 0; count--) {
        pyroscope_profile next = profile_at(body, offset);
        size_t size = sizeof next + next.size;
        if (is_named(&next, cause)) {
            offset += size;
        } else {
            body->size -= size;
            memmove(body->bytes + offset, body->bytes + offset + size, body->size - offset);
        }
    }
}

static bool skip_past(text *rest, text wanted)
{
    const char *found =
        rest->size > 0 ? memmem(rest->bytes, rest->size, wanted.bytes, wanted.size) : NULL;
    if (found != NULL) {
        size_t skipped = (size_t)(found - rest->bytes) + wanted.size;
        *rest = (text){rest->bytes + skipped, rest->size - skipped};
    }
    return found != NULL;
}

/* Newer servers judge each profile alone, and say of each one that they did not take: "push series
 * with index N and id ID failed: REASON". Only the start of an explanation reaches the sender, so
 * this lists the start of each id, and then the first reason. */
attempt_state pyroscope_classify(const http_reply *reply, char explanation[CAUSE_BYTES])
{
    attempt_state state = http_classify_by_status(reply, explanation);
    char ids[(MAX_REQUEST_PROFILES * (SHORT_ID_BYTES + 1)) + 1];
    size_t used = 0;
    text rest = reply->body;
    while (used + 1 < sizeof ids && skip_past(&rest, TEXT(" and id ")) &&
           rest.size >= SHORT_ID_BYTES) {
        ids[used++] = ' ';
        memcpy(ids + used, rest.bytes, SHORT_ID_BYTES);
        used += SHORT_ID_BYTES;
    }
    rest = reply->body;
    if (state == ATTEMPT_FAILED && used > 0 && skip_past(&rest, TEXT(" failed: "))) {
        text reason = text_take_until(&rest, ';');
        reason = text_take_until(&reason, '"');
        snprintf(explanation, CAUSE_BYTES, "it did not take%.*s: %.*s", (int)used, ids,
                 (int)reason.size, reason.bytes);
    }
    return state;
}

/* A quota that is used up has the same status, but lasts for hours and gives another reason. */
static bool has_met_rate_limit(const attempt_details *details)
{
    const char *cause = details->cause;
    return details->retry_after_ns == 0 &&
           text_starts_with(text_of(cause), TEXT(TOO_MANY_REQUESTS)) &&
           (strcmp(cause, TOO_MANY_REQUESTS) == 0 || strstr(cause, "rate limit") != NULL);
}

static attempt_state end_request(pyroscope_sender *self, buffer *body, attempt_state state,
                                 const attempt_details *details)
{
    size_t count;
    size_t cost = plan_request(body, &count);
    bool is_last = self->request.size + (count * sizeof(pyroscope_profile)) == body->size;
    buffer_free(&self->request);

    /* The server counted the request at some time before now, so this never runs ahead of it. */
    int64_t now_ns = clock_monotonic_ns();
    self->refilled_at_ns =
        (self->refilled_at_ns > now_ns ? self->refilled_at_ns : now_ns) + refill_ns(cost);

    int64_t limited_since_ns = self->limited_since_ns != 0 ? self->limited_since_ns : now_ns;
    self->limited_since_ns = 0;
    if (state == ATTEMPT_DELIVERED) {
        if (!is_last) {
            remove_taken(body, count, "");
        }
        return is_last ? ATTEMPT_DELIVERED : ATTEMPT_PROGRESSING;
    }
    /* Stars hide what looks like a secret, which may have been part of an id. */
    if (names_any(body, count, details->cause) && strchr(details->cause, '*') == NULL) {
        remove_taken(body, count, details->cause);
    }
    if (!has_met_rate_limit(details)) {
        return state;
    }
    self->refilled_at_ns = now_ns + refill_ns(BURST_BYTES) + (int64_t)(unique_bits() % JITTER_NS);
    if (now_ns - limited_since_ns >= PATIENCE_NS) {
        return state;
    }
    self->limited_since_ns = limited_since_ns;
    return ATTEMPT_PROGRESSING;
}

attempt_state pyroscope_sender_step(pyroscope_sender *self, http_client *client, buffer *body,
                                    attempt_details *details)
{
    if (self->request.size == 0) {
        size_t count;
        size_t cost = plan_request(body, &count);
        size_t spare = cost < BURST_BYTES ? BURST_BYTES - cost : 0;
        if (clock_monotonic_ns() < self->refilled_at_ns - refill_ns(spare)) {
            return ATTEMPT_WAITING;
        }
        if (!join_profiles(body, count, &self->request)) {
            buffer_free(&self->request);
            snprintf(details->cause, CAUSE_BYTES, "out of memory");
            return ATTEMPT_FAILED;
        }
    }
    attempt_state state = http_post(client, self->request.bytes, self->request.size, details);
    return attempt_is_over(state) ? end_request(self, body, state, details) : state;
}

void pyroscope_sender_close(pyroscope_sender *self)
{
    buffer_free(&self->request);
}
