#include "memory/listeners.h"

#include "memory/byte_countdown.h"
#include "os/clock.h"

#include <math.h>

enum {
    MAX_LISTENERS = 32,
    RESIZES_AT_FULL_CHANCE = 128,
};

/* The interval claims a place, and the listener publishes it. */
typedef struct {
    _Atomic uint64_t interval;
    _Atomic(alloc_listener *) listener;
    _Atomic unsigned callers;
} place;

static place places[MAX_LISTENERS];
static _Atomic unsigned places_used; /* ever; a bit for each */

bool listeners_add(alloc_listener *listener)
{
    for (size_t i = 0; i < MAX_LISTENERS && live_blocks_open(); i++) {
        uint64_t vacant = 0;
        if (atomic_compare_exchange_strong(&places[i].interval, &vacant, listener->interval)) {
            places_used |= 1U << i;
            places[i].listener = listener;
            return true;
        }
    }
    return false;
}

bool listeners_remove(alloc_listener *listener, int64_t deadline_ns)
{
    bool is_unused = true;
    for (place *p = places; p < places + MAX_LISTENERS; p++) {
        if (p->listener == listener) {
            p->listener = NULL;
            while (!(is_unused = p->callers == 0) && clock_monotonic_ns() < deadline_ns) {
                clock_sleep_ns(50 * NS_PER_US);
            }
            p->interval = 0;
        }
    }
    return is_unused;
}

void listeners_forget(void)
{
    for (place *p = places; p < places + MAX_LISTENERS; p++) {
        *p = (place){0};
    }
    live_blocks_forget();
    countdowns_reseed();
}

void listeners_discard_heaps(void)
{
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        places[i].callers++;
        alloc_listener *listener = places[i].listener;
        if (listener != NULL) {
            listener->lost += live_blocks_remove_all_of(i);
        }
        places[i].callers--;
    }
}

uint64_t listeners_least_interval(void)
{
    uint64_t least = 0;
    for (const place *p = places; p < places + MAX_LISTENERS; p++) {
        uint64_t interval = p->interval;
        least = interval != 0 && (least == 0 || interval < least) ? interval : least;
    }
    return least;
}

static double chance_of(size_t size, uint64_t interval)
{
    return -expm1(-(double)size / (double)interval);
}

static void notify(alloc_listener *listener, unsigned owner, const void *block, size_t size,
                   uint64_t interval, double share, bool is_already_held)
{
    double chance = chance_of(size, interval);
    if (listener->interval > interval) {
        double wanted = chance_of(size, listener->interval);
        if (thread_random_fraction() * chance > wanted) {
            return;
        }
        chance = wanted;
    }
    chance *= share;
    listener->on_block(listener,
                       &(sampled_block){(double)size / chance, 1 / chance, is_already_held,
                                        is_already_held ? 0 : live_block_add(block, size, owner)});
}

void listeners_notify(const void *block, size_t size, uint64_t sampled_at_interval,
                      const small_resize *resizes, size_t resize_count)
{
    for (unsigned left = places_used; left != 0; left &= left - 1) {
        unsigned owner = (unsigned)__builtin_ctz(left);
        place *p = &places[owner];
        unsigned resized = 0;
        for (size_t i = 0; i < resize_count; i++) {
            resized = resizes[i].owner == owner ? resizes[i].count : resized;
        }
        double share =
            resized > RESIZES_AT_FULL_CHANCE ? RESIZES_AT_FULL_CHANCE / (double)resized : 1;
        if (p->listener == NULL || (share < 1 && thread_random_fraction() > share)) {
            continue;
        }
        p->callers++;
        alloc_listener *listener = p->listener;
        if (listener != NULL) {
            notify(listener, owner, block, size, sampled_at_interval, share, resized > 0);
        }
        p->callers--;
    }
}
