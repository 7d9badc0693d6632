#include "export/destinations/pyroscope_version.h"

#include "os/clock.h"
#include "profile/keys.h"

#include <stdio.h>
#include <stdlib.h>

#define ANSWER_LASTS_NS (3600 * NS_PER_S)

/* The reply is JSON, such as {"status":"success", "data":{"version":"2.2.0", ...}}. Mimir, which
 * may share the host, answers at the same path, but also names its "application". */
static bool is_new_enough(text reply)
{
    char json[CAUSE_BYTES];
    snprintf(json, sizeof json, "%.*s", (int)reply.size, reply.size > 0 ? reply.bytes : "");
    const char *key = "\"version\"";
    char *next = strstr(json, key);
    if (next == NULL || strstr(json, "\"application\"") != NULL) {
        return false;
    }
    next += strlen(key);
    long major = strtol(next + strspn(next, ": \"v"), &next, 10);
    return *next == '.' && (major > 2 || (major == 2 && strtol(next + 1, NULL, 10) >= 2));
}

/* Delivered stands for yes, refused for no, and failed for no answer. */
static attempt_state classify(const http_reply *reply, char explanation[CAUSE_BYTES])
{
    attempt_state state = http_classify_by_status(reply, explanation);
    return state == ATTEMPT_DELIVERED && !is_new_enough(reply->body) ? ATTEMPT_REFUSED : state;
}

http_target pyroscope_version_target(const http_route *route)
{
    static const char *const headers[] = {NULL};
    return (http_target){route, "/api/v1/status/buildinfo", headers, classify};
}

static bool has_trace_ids(const window *win)
{
    for (string_id id = 1; id < window_string_count(win, STRINGS_OF_LABELS); id++) {
        if (text_equal(window_string_at(win, STRINGS_OF_LABELS, id), TEXT(LABEL_TRACE_ID))) {
            return true;
        }
    }
    return false;
}

bool pyroscope_version_update(pyroscope_version *self, http_client *client, const window *win)
{
    if (!self->is_asking && (clock_monotonic_ns() < self->expires_ns || !has_trace_ids(win))) {
        return true;
    }
    attempt_state state = http_get(client, &(attempt_details){0}); /* the push reports any fault */
    self->is_asking = !attempt_is_over(state);
    if (state == ATTEMPT_DELIVERED || state == ATTEMPT_REFUSED) {
        self->takes_trace_ids = state == ATTEMPT_DELIVERED;
        self->expires_ns = clock_monotonic_ns() + ANSWER_LASTS_NS;
    }
    return !self->is_asking;
}
