/* ended_requests.h: the requests that have just ended, from the tracers' hooks to every sampler.
 *
 * Ownership: one ring per process; each sampler has its own cursor.
 * Threads:   any number write and read, and nobody waits.
 * Fork:      a child's samplers start at the end of the ring.
 * Limits:    a reader that falls 4,096 requests behind loses the oldest, and counts them.
 */
#pragma once

#include "base/text.h"

#include <stdint.h>

enum {
    ENDPOINT_BYTES = 232
};

typedef struct {
    uint64_t root_span_id;
    uint64_t endpoint_size;
    char endpoint[ENDPOINT_BYTES];
} ended_request;

void ended_requests_add(const ended_request *request);

uint64_t ended_requests_count(void);

/* False when there is no more for now. */
bool ended_requests_read(uint64_t *cursor, ended_request *out, uint64_t *lost);
