#include "context/endpoints.h"

#include "base/hash.h"
#include "os/clock.h"

#include <stdatomic.h>

enum {
    ENDPOINT_OTHER = 1,
    SLOTS = 2 * MAX_ENDPOINTS,
    FASTER_PER_SLOWER = 9,
    SETTLED_AFTER = 100, /* requests */
};

#define SLOW_AMONG_NONE_NS (100 * NS_PER_MS)

typedef struct {
    _Atomic int64_t slow_after_ns; /* 0 until a request has ended */
    _Atomic uint32_t ended;        /* up to SETTLED_AFTER */
    _Atomic uint32_t size;         /* set once the name is whole */
    char name[ENDPOINT_BYTES];
} endpoint;

static endpoint endpoints[MAX_ENDPOINTS];
static _Atomic uint16_t slots[SLOTS];
static _Atomic uint32_t added;

text endpoint_name(uint32_t number)
{
    if (number == ENDPOINT_OTHER) {
        return TEXT("<other>");
    }
    const endpoint *at = &endpoints[number < MAX_ENDPOINTS ? number : ENDPOINT_NONE];
    return (text){at->name, at->size};
}

static uint16_t add(text name)
{
    uint32_t before = added;
    do {
        if (ENDPOINT_OTHER + 1 + before == MAX_ENDPOINTS) {
            return ENDPOINT_OTHER;
        }
    } while (!atomic_compare_exchange_weak(&added, &before, before + 1));
    uint16_t number = (uint16_t)(ENDPOINT_OTHER + 1 + before);
    memcpy(endpoints[number].name, name.bytes, name.size);
    endpoints[number].size = (uint32_t)name.size;
    return number;
}

static text cut_to_fit(text name)
{
    if (name.size > ENDPOINT_BYTES) {
        name.size = ENDPOINT_BYTES;
        while (name.size > 0 && (name.bytes[name.size] & 0xC0) == 0x80) {
            name.size--;
        }
    }
    return name;
}

uint32_t endpoint_number(text name)
{
    name = cut_to_fit(name);
    if (name.size == 0) {
        return ENDPOINT_NONE;
    }
    uint16_t fresh = ENDPOINT_NONE;
    /* This ends, as at most half of the slots are ever taken. */
    for (uint64_t at = hash_bytes(name.bytes, name.size);; at++) {
        uint16_t known = slots[at % SLOTS];
        if (known == ENDPOINT_NONE) {
            fresh = fresh != ENDPOINT_NONE ? fresh : add(name);
            if (fresh == ENDPOINT_OTHER ||
                atomic_compare_exchange_strong(&slots[at % SLOTS], &known, fresh)) {
                return fresh;
            }
        }
        if (text_equal(endpoint_name(known), name)) {
            return known;
        }
    }
}

int64_t endpoint_slow_after_ns(uint32_t number)
{
    int64_t own_ns = number < MAX_ENDPOINTS ? endpoints[number].slow_after_ns : 0;
    int64_t overall_ns = endpoints[ENDPOINT_NONE].slow_after_ns;
    return own_ns != 0 ? own_ns : overall_ns != 0 ? overall_ns : SLOW_AMONG_NONE_NS;
}

/* Steps up nine times as far as it steps down, so it settles where one in ten is slower. The first
 * steps are large, as a process's first requests are its slowest. Two threads may lose a step. */
static void follow_quantile(endpoint *at, int64_t duration_ns)
{
    uint32_t ended = atomic_load_explicit(&at->ended, memory_order_relaxed);
    if (ended < SETTLED_AFTER) {
        atomic_store_explicit(&at->ended, ended + 1, memory_order_relaxed);
    }
    int64_t now_ns = atomic_load_explicit(&at->slow_after_ns, memory_order_relaxed);
    int64_t step_ns = 1 + (now_ns / (ended + 1));
    int64_t next_ns = duration_ns;
    if (now_ns != 0 && duration_ns > now_ns + (FASTER_PER_SLOWER * step_ns)) {
        next_ns = now_ns + (FASTER_PER_SLOWER * step_ns);
    } else if (duration_ns < now_ns - step_ns) {
        next_ns = now_ns - step_ns;
    }
    atomic_store_explicit(&at->slow_after_ns, next_ns, memory_order_relaxed);
}

void endpoint_note_duration(uint32_t number, int64_t duration_ns)
{
    follow_quantile(&endpoints[number], duration_ns);
    follow_quantile(&endpoints[ENDPOINT_NONE], duration_ns);
}
