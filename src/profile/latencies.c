#include "profile/latencies.h"

#include "base/clamp.h"

enum {
    SIGNIFICANT_BITS = 6,
    BUCKETS_PER_DOUBLING = 1 << (SIGNIFICANT_BITS - 1),
    /* Twice the 1% that reports show, as the slowest of an hour are not spread evenly over it. */
    REQUESTS_PER_LISTED = 50,
    FEWEST_LISTED = 10,
    MOST_LISTED = 256,
};

static const intern_cap ENDPOINTS_CAP = {4096, 512 << 10};

static uint32_t bucket_of(int64_t duration_ns)
{
    int bits = 64 - __builtin_clzll((uint64_t)duration_ns | 1);
    int shift = bits > SIGNIFICANT_BITS ? bits - SIGNIFICANT_BITS : 0;
    return (uint32_t)((shift * BUCKETS_PER_DOUBLING) + (int)(duration_ns >> shift));
}

static bool insert(buffer *items, size_t index, const void *item, size_t size)
{
    if (!buffer_append(items, item, size)) {
        return false;
    }
    uint8_t *place = items->bytes + (index * size);
    memmove(place + size, place, items->size - ((index + 1) * size));
    memcpy(place, item, size);
    return true;
}

static bool add_to_bucket(endpoint_latency *to, latency_bucket more)
{
    latency_bucket *buckets = BUFFER_ITEMS(to->buckets, latency_bucket);
    size_t count = BUFFER_COUNT(to->buckets, latency_bucket);
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (buckets[middle].index < more.index) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    if (low < count && buckets[low].index == more.index) {
        buckets[low].count += more.count;
    } else if (!insert(&to->buckets, low, &more, sizeof more)) {
        return false;
    }
    to->count += more.count;
    return true;
}

/* Keeps the most that could be listed, as the count is not known until the end. */
static void keep_if_slow(endpoint_latency *to, const measured_request *request)
{
    const measured_request *kept = BUFFER_ITEMS(to->slowest, measured_request);
    size_t count = BUFFER_COUNT(to->slowest, measured_request);
    size_t rank = count;
    while (rank > 0 && kept[rank - 1].duration_ns < request->duration_ns) {
        rank--;
    }
    if (request->id != 0 && rank < MOST_LISTED) {
        to->slowest.size -= count == MOST_LISTED ? sizeof *request : 0;
        insert(&to->slowest, rank, request, sizeof *request);
    }
}

size_t latency_listed(const endpoint_latency *at)
{
    size_t kept = BUFFER_COUNT(at->slowest, measured_request);
    size_t due =
        (size_t)clamp((int64_t)at->count / REQUESTS_PER_LISTED, FEWEST_LISTED, MOST_LISTED);
    return kept < due ? kept : due;
}

static endpoint_latency *find_or_add(latencies *all, text endpoint)
{
    return intern_table_value(&all->by_name, endpoint.bytes, endpoint.size,
                              sizeof(endpoint_latency), ENDPOINTS_CAP);
}

uint64_t latencies_add(latencies *all, text endpoint, measured_request request)
{
    endpoint_latency *to = find_or_add(all, endpoint);
    if (to == NULL || !add_to_bucket(to, (latency_bucket){bucket_of(request.duration_ns), 1})) {
        return 1;
    }
    to->total_ns += request.duration_ns;
    keep_if_slow(to, &request);
    return 0;
}

/* Returns how many requests were added. */
static uint64_t add_endpoint(endpoint_latency *to, const endpoint_latency *more)
{
    uint64_t before = to->count;
    for (size_t i = 0; i < BUFFER_COUNT(more->buckets, latency_bucket); i++) {
        add_to_bucket(to, BUFFER_ITEMS(more->buckets, latency_bucket)[i]);
    }
    to->total_ns += more->total_ns;
    for (size_t i = 0; i < BUFFER_COUNT(more->slowest, measured_request); i++) {
        keep_if_slow(to, &BUFFER_ITEMS(more->slowest, measured_request)[i]);
    }
    return to->count - before;
}

uint64_t latencies_add_all(latencies *all, const latencies *more)
{
    uint64_t left_out = 0;
    for (uint32_t i = 0; i < latencies_count(more); i++) {
        text endpoint;
        const endpoint_latency *from = latencies_at(more, i, &endpoint);
        endpoint_latency *to = find_or_add(all, endpoint);
        left_out += from->count - (to != NULL ? add_endpoint(to, from) : 0);
    }
    return left_out;
}

uint32_t latencies_count(const latencies *all)
{
    return all->by_name.count;
}

static endpoint_latency *nth(const latencies *all, uint32_t index)
{
    return &BUFFER_ITEMS(all->by_name.values, endpoint_latency)[index];
}

const endpoint_latency *latencies_at(const latencies *all, uint32_t index, text *endpoint)
{
    endpoint->bytes = intern_table_key(&all->by_name, index, &endpoint->size);
    return nth(all, index);
}

bool latencies_lists(const latencies *all, text endpoint, uint64_t id)
{
    uint32_t index = intern_table_find(&all->by_name, endpoint.bytes, endpoint.size);
    size_t count = index != INTERN_FULL ? latency_listed(nth(all, index)) : 0;
    for (size_t i = 0; i < count; i++) {
        if (BUFFER_ITEMS(nth(all, index)->slowest, measured_request)[i].id == id) {
            return true;
        }
    }
    return false;
}

size_t latencies_bytes(const latencies *all)
{
    size_t bytes = intern_table_bytes(&all->by_name);
    for (uint32_t i = 0; i < latencies_count(all); i++) {
        bytes += nth(all, i)->buckets.size + nth(all, i)->slowest.size;
    }
    return bytes;
}

void latencies_free(latencies *all)
{
    for (uint32_t i = 0; i < latencies_count(all); i++) {
        buffer_free(&nth(all, i)->buckets);
        buffer_free(&nth(all, i)->slowest);
    }
    intern_table_free(&all->by_name);
}
