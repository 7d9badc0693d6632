#include "memory/byte_countdown.h"

#include "base/hash.h"
#include "os/clock.h"

#include <math.h>

gauge gauges[1 << GAUGE_BITS];
static _Atomic uint64_t interval;
static _Thread_local uint64_t random_state;
static _Thread_local struct {
    uint64_t left;
    uint64_t interval;
} spare;

void gauges_reseed(void)
{
    random_state = 0;
}

double gauge_random(void)
{
    if (random_state == 0) {
        random_state = hash_mix(gauge_thread(), (uint64_t)clock_monotonic_ns());
    }
    return (double)((random_next(&random_state) >> 11) + 1) * 0x1p-53;
}

uint64_t gauge_draw(uint64_t mean_bytes)
{
    return (uint64_t)(-log(gauge_random()) * (double)mean_bytes);
}

void gauge_give_up(void)
{
    gauge_of(gauge_thread())->owner = 0;
}

void gauges_set_interval(uint64_t mean_bytes)
{
    if (atomic_exchange(&interval, mean_bytes) == mean_bytes) {
        return;
    }
    for (size_t i = 0; i < sizeof gauges / sizeof *gauges; i++) {
        if (gauges[i].owner != 0) {
            gauges[i].owner = 0;
        }
    }
}

static void wind(gauge *g, uintptr_t thread)
{
    uint64_t mean = interval;
    atomic_store_explicit(&g->owner, thread, memory_order_relaxed);
    atomic_store_explicit(&g->interval, mean, memory_order_relaxed);
    atomic_store_explicit(&g->left, gauge_draw(mean), memory_order_relaxed);
}

static uint64_t count_on_spare(size_t size)
{
    uint64_t mean = interval;
    if (spare.interval != mean) {
        spare.interval = mean;
        spare.left = gauge_draw(mean);
    }
    bool is_sampled = size > spare.left;
    spare.left = is_sampled ? gauge_draw(mean) : spare.left - size;
    return is_sampled ? mean : 0;
}

uint64_t gauge_count(size_t size)
{
    uintptr_t thread = gauge_thread();
    gauge *g = gauge_of(thread);
    if (g->owner == 0) {
        wind(g, thread);
    }
    uint64_t sampled_at = g->owner != thread    ? count_on_spare(size)
                          : gauge_take(g, size) ? 0
                                                : g->interval;
    if (sampled_at != 0) {
        wind(g, thread); /* even if it is another's, who may have ended */
    }
    return sampled_at;
}
