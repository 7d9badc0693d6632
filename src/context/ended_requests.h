/* ended_requests.h: the requests that have just ended, from the hooks to every sampler.
 *
 * Ownership: one set of rings per process; each sampler has its own cursor.
 * Threads:   any number write and read, and nobody waits.
 * Fork:      a child's samplers start at the end.
 * Limits:    a reader that falls 16,384 requests behind, or 4,096 that a tracer has named, loses
 *            the oldest, and counts them.
 */
#pragma once

#include "context/endpoints.h"

typedef struct {
    uint64_t id;         /* 0 if only a tracer saw it */
    int64_t start_ns;    /* on the monotonic clock */
    int64_t duration_ns; /* or NOT_COUNTED */
} timed_request;

enum {
    NOT_COUNTED = -1 /* the record only gives a root span its last name */
};

typedef struct {
    timed_request request;
    uint64_t root_span_id; /* 0 if no tracer has named it */
    uint64_t endpoint_size;
    char endpoint[ENDPOINT_BYTES];
} ended_request;

void ended_requests_add(timed_request request, uint32_t endpoint);
void ended_requests_add_traced(const ended_request *request);

typedef struct {
    uint64_t untraced;
    uint64_t traced;
} requests_cursor;

requests_cursor ended_requests_end(void);

/* False when there is no more before `until`. */
bool ended_requests_read(requests_cursor *cursor, requests_cursor until, ended_request *out,
                         uint64_t *lost);
