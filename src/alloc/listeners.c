#include "alloc/listeners.h"

#include "alloc/gauge.h"
#include "base/clock.h"

#include <math.h>
#include <time.h>

enum {
    MAX_LISTENERS = 32
};

/* The interval claims a place, and the listener publishes it. */
typedef struct {
    _Atomic uint64_t interval;
    _Atomic(alloc_listener *) listener;
    _Atomic unsigned callers;
} place;

static place places[MAX_LISTENERS];

bool listeners_add(alloc_listener *listener)
{
    for (size_t i = 0; i < MAX_LISTENERS && live_table_open(); i++) {
        uint64_t vacant = 0;
        if (atomic_compare_exchange_strong(&places[i].interval, &vacant, listener->interval)) {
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
                nanosleep(&(struct timespec){.tv_nsec = 50 * NS_PER_US}, NULL);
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
    live_table_forget();
    gauges_reseed();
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

static void tell(alloc_listener *listener, const void *block, size_t size, uint64_t interval)
{
    double chance = chance_of(size, interval);
    if (listener->interval > interval) {
        double wanted = chance_of(size, listener->interval);
        if (gauge_random() * chance > wanted) {
            return;
        }
        chance = wanted;
    }
    listener->hear(listener, &(sampled_block){(double)size / chance, 1 / chance, live_add(block)});
}

void listeners_tell(const void *block, size_t size, uint64_t sampled_at_interval)
{
    for (place *p = places; p < places + MAX_LISTENERS; p++) {
        if (p->listener == NULL) {
            continue;
        }
        p->callers++;
        alloc_listener *listener = p->listener;
        if (listener != NULL) {
            tell(listener, block, size, sampled_at_interval);
        }
        p->callers--;
    }
}
