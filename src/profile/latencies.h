/* latencies.h: how many requests each endpoint had, how long they took, and which were slowest.
 *
 * A histogram has 32 buckets for each doubling, so a bucket's middle is within 1.6% of what it
 * holds. The buckets are the same everywhere, so histograms add up across windows and processes.
 *
 * Ownership: names are copied in. All zeros is an empty table.
 * Threads:   no lock inside; any number may read while nobody adds.
 * Fork:      the child abandons it.
 * Limits:    4,096 endpoints. Each lists its slowest 2%, but at least 10 and at most 256.
 */
#pragma once

#include "base/intern_table.h"

typedef struct {
    uint64_t id; /* 0 if it has none; it is then not listed */
    int64_t start_unix_ns;
    int64_t duration_ns;
} measured_request;

typedef struct {
    uint32_t index;
    uint32_t count;
} latency_bucket;

typedef struct {
    uint64_t count;
    int64_t total_ns;
    buffer buckets; /* latency_bucket[], ascending */
    buffer slowest; /* measured_request[], slowest first */
} endpoint_latency;

size_t latency_listed(const endpoint_latency *at); /* how many of `slowest` */

typedef struct {
    intern_table by_name; /* of endpoint_latency */
} latencies;

/* Both return how many requests were left out, at the cap or for want of memory. */
uint64_t latencies_add(latencies *all, text endpoint, measured_request request);
uint64_t latencies_add_all(latencies *all, const latencies *more);

uint32_t latencies_count(const latencies *all);
const endpoint_latency *latencies_at(const latencies *all, uint32_t index, text *endpoint);
bool latencies_lists(const latencies *all, text endpoint, uint64_t id); /* among its slowest */

size_t latencies_bytes(const latencies *all);
void latencies_free(latencies *all); /* leaves it empty */
