#include "memory/byte_countdown.h"

#include "base/hash.h"
#include "os/clock.h"

#include <math.h>

countdown countdowns[1 << COUNTDOWN_BITS];
static _Atomic uint64_t interval;
static _Thread_local uint64_t random_state;
static _Thread_local struct {
    uint64_t left;
    uint64_t interval;
} spare;

void countdowns_reseed(void)
{
    random_state = 0;
}

double thread_random_fraction(void)
{
    if (random_state == 0) {
        random_state = hash_mix(thread_pointer(), (uint64_t)clock_monotonic_ns());
    }
    return random_fraction(&random_state);
}

uint64_t countdown_draw(uint64_t mean_bytes)
{
    return (uint64_t)(-log(thread_random_fraction()) * (double)mean_bytes);
}

void countdown_release(void)
{
    countdown_of(thread_pointer())->owner = 0;
}

void countdowns_set_interval(uint64_t mean_bytes)
{
    if (atomic_exchange(&interval, mean_bytes) == mean_bytes) {
        return;
    }
    for (size_t i = 0; i < sizeof countdowns / sizeof *countdowns; i++) {
        if (countdowns[i].owner != 0) {
            countdowns[i].owner = 0;
        }
    }
}

static void redraw(countdown *c, uintptr_t thread)
{
    uint64_t mean = interval;
    atomic_store_explicit(&c->owner, thread, memory_order_relaxed);
    atomic_store_explicit(&c->interval, mean, memory_order_relaxed);
    atomic_store_explicit(&c->left, countdown_draw(mean), memory_order_relaxed);
}

static uint64_t count_on_spare(size_t size)
{
    uint64_t mean = interval;
    if (spare.interval != mean) {
        spare.interval = mean;
        spare.left = countdown_draw(mean);
    }
    bool is_sampled = size > spare.left;
    spare.left = is_sampled ? countdown_draw(mean) : spare.left - size;
    return is_sampled ? mean : 0;
}

uint64_t countdown_count(size_t size)
{
    uintptr_t thread = thread_pointer();
    countdown *c = countdown_of(thread);
    if (c->owner == 0) {
        redraw(c, thread);
    }
    uint64_t sampled_at = c->owner != thread            ? count_on_spare(size)
                          : countdown_subtract(c, size) ? 0
                                                        : c->interval;
    if (sampled_at != 0) {
        redraw(c, thread); /* take it over, as its owner may have ended */
    }
    return sampled_at;
}
