#include "events/exception_counts.h"

#include "base/hash.h"
#include "base/private_heap.h"

#include <stdatomic.h>

enum {
    COUNT_BITS = 24,
    MAX_COUNT = (1 << COUNT_BITS) - 1,
    PROBES = 8,
    /* A counter spends about this fraction of what is left of the budget while its total grows
     * e-fold. So a flood of any size leaves some for the rest of the round. */
    SHARE_DIVISOR = 8,
};

enum {
    TIER_PATHS,
    TIER_TYPES,
    TIER_REST,
    TIERS,
};

static const struct {
    uint32_t first;
    uint32_t size;
} TIER_COUNTERS[TIERS] = {
    {0, PATH_COUNTERS},
    {PATH_COUNTERS, TYPE_COUNTERS},
    {PATH_COUNTERS + TYPE_COUNTERS, 1},
};

/* The key and the count share a word, so no count can slip between two keys. A race for the other
 * fields changes only which exception is captured. */
typedef struct {
    _Atomic uint64_t word; /* 0 if it is free */
    _Atomic uint32_t gap;  /* the count at which to capture */
    _Atomic uint32_t total;
} key_counter;

struct exception_counts {
    key_counter counters[EXCEPTION_COUNTERS];
    int32_t budget;
    _Atomic int32_t captures_left[TIERS];
    _Atomic uint64_t random;
};

static uint64_t key_of(uint64_t word)
{
    return word & ~(uint64_t)MAX_COUNT;
}

static uint32_t count_of(uint64_t word)
{
    return (uint32_t)(word & MAX_COUNT);
}

uint32_t counter_index(counter_ref counter)
{
    return count_of(counter);
}

exception_counts *exception_counts_new(int32_t budget, uint64_t seed)
{
    exception_counts *counts = private_calloc(1, sizeof *counts);
    if (counts != NULL) {
        counts->budget = budget;
        counts->random = seed;
        for (int tier = 0; tier < TIERS; tier++) {
            counts->captures_left[tier] = budget >> tier;
        }
    }
    return counts;
}

void exception_counts_free(exception_counts *counts)
{
    private_free(counts);
}

/* It is random, or callers that take turns could have the same one of them captured every time. */
static uint32_t draw_gap(exception_counts *counts, int tier, uint32_t total)
{
    int32_t left = --counts->captures_left[tier];
    if (left > (counts->budget >> tier) / 2) {
        return 1;
    }
    uint64_t mean = left > 0 ? 1 + ((uint64_t)total * SHARE_DIVISOR / (uint64_t)left) : MAX_COUNT;
    if (mean > MAX_COUNT / 2) {
        return MAX_COUNT;
    }
    return (uint32_t)(1 + (hash_mix(0, counts->random++) % ((2 * mean) - 1)));
}

/* False if the counter is another key's, or is free and may not be claimed. */
static bool count_in(exception_counts *counts, int tier, key_counter *c, uint64_t key,
                     uint32_t *weight)
{
    uint64_t word = atomic_load_explicit(&c->word, memory_order_relaxed);
    bool is_captured;
    do {
        if (word == 0 ? tier != TIER_REST && counts->captures_left[tier] <= 0
                      : key_of(word) != key) {
            return false;
        }
        is_captured = word == 0 || count_of(word) + 1 >= c->gap;
    } while (!atomic_compare_exchange_weak(&c->word, &word, is_captured ? key : word + 1));

    *weight = is_captured ? count_of(word) + 1 : 0;
    if (is_captured) {
        uint32_t total = (word != 0 ? c->total : 0) + *weight;
        c->total = total;
        c->gap = draw_gap(counts, tier, total);
    }
    return true;
}

uint32_t exception_counts_add(exception_counts *counts, uint64_t type, uint64_t path,
                              counter_ref *counter)
{
    uint32_t weight = 0;
    for (int tier = 0; tier < TIERS; tier++) {
        uint64_t hash = tier == TIER_REST ? 0 : hash_mix(type, tier == TIER_PATHS ? path : 0);
        uint64_t key = key_of(hash) | (UINT64_C(1) << COUNT_BITS);
        for (uint32_t probe = 0; probe < PROBES; probe++) {
            uint32_t index = TIER_COUNTERS[tier].first +
                             (((uint32_t)hash + probe) & (TIER_COUNTERS[tier].size - 1));
            if (count_in(counts, tier, &counts->counters[index], key, &weight)) {
                *counter = key | index;
                return weight;
            }
        }
    }
    return weight; /* not reached, as the last tier refuses nothing */
}

void exception_counts_retry(exception_counts *counts, counter_ref counter)
{
    counts->counters[counter_index(counter)].gap = 1;
}

uint32_t exception_counts_peek(const exception_counts *counts, counter_ref counter)
{
    uint64_t word = counts->counters[counter_index(counter)].word;
    return key_of(word) == key_of(counter) ? count_of(word) : 0;
}

uint32_t exception_counts_take(exception_counts *counts, counter_ref counter)
{
    key_counter *c = &counts->counters[counter_index(counter)];
    uint64_t word = c->word;
    while (key_of(word) == key_of(counter)) {
        if (atomic_compare_exchange_weak(&c->word, &word, 0)) {
            return count_of(word);
        }
    }
    return 0;
}

void exception_counts_next_round(exception_counts *counts)
{
    for (key_counter *c = counts->counters; c < counts->counters + EXCEPTION_COUNTERS; c++) {
        uint64_t word = atomic_load_explicit(&c->word, memory_order_relaxed);
        if (word != 0 && count_of(word) == 0) {
            atomic_compare_exchange_strong(&c->word, &word, 0);
        }
    }
    for (int tier = 0; tier < TIERS; tier++) {
        counts->captures_left[tier] = counts->budget >> tier;
    }
}
