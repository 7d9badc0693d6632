/* slow_requests.h: chooses the requests whose tasks are visited at every tick.
 *
 * Each request that begins in a task is checked when it should have become slow, at the cost of one
 * small read. If there is no place for all that have, endpoints share the places evenly, and each
 * gives its own to its oldest requests. Over budget, an endpoint that has had many of late must
 * show slower requests, as most that have only just become slow soon end. Far over budget, as when
 * their tasks move at every tick, there are only a few places.
 *
 * Ownership: the caller owns it. All zeros is empty.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_SLOW_REQUESTS, each for 10 s, so that endless streams do not keep their places.
 *            16,384 wait for a check, and 1,024 have one at each tick.
 */
#pragma once

#include "base/buffer.h"
#include "context/begun_requests.h"

enum {
    MAX_SLOW_REQUESTS = 32,
    ENDPOINT_TALLIES = 64,
};

typedef struct {
    begun_request begun;
    uint32_t endpoint;
    int64_t start_ns; /* on the monotonic clock, as are all times here */
    int64_t slow_at_ns;
    bool is_new; /* these two are for the caller to keep */
    size_t task_count;
} slow_request;

typedef struct {
    uint64_t cursor; /* start it at begun_requests_end() */
    buffer watched;  /* a heap, with the next to be checked first */
    slow_request chosen[MAX_SLOW_REQUESTS];
    size_t count;
    /* By endpoint, modulo their number: how many were chosen, halved every half second. */
    uint16_t lately[ENDPOINT_TALLIES];
    int64_t halved_at_ns;
} slow_requests;

/* `load` is 1 if their tasks just use up their budget. This resets `snap`. */
void slow_requests_update(slow_requests *slow, snapshot *snap, int64_t now_ns, double load);

/* By the low bits of its id. NULL unless it is chosen. The pointer lasts until the next update. */
slow_request *slow_requests_find(slow_requests *slow, uint32_t id);

void slow_requests_free(slow_requests *slow);
