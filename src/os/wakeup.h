/* wakeup.h: lets threads sleep until another wakes them, with no lock.
 *
 * Read the count, test your condition, and then wait: a notification in between is not lost. All
 * zeros is a valid wakeup. Any thread may call, and every call is async-signal-safe.
 */
#pragma once

#include "os/clock.h"

#include <stdatomic.h>
#include <stdint.h>

typedef struct {
    _Atomic uint32_t count;
} wakeup;

static inline uint32_t wakeup_count(wakeup *w)
{
    return w->count;
}

void wakeup_notify(wakeup *w); /* wakes every waiter, and never blocks */

/* Returns once the count differs from `seen`, at the monotonic `deadline_ns`, or spuriously. */
void wakeup_wait(wakeup *w, uint32_t seen, int64_t deadline_ns);

/* Returns once `condition` is true, or at the deadline. */
#define WAKEUP_WAIT_UNTIL(w, condition, deadline_ns)                                               \
    for (uint32_t seen = wakeup_count(w); !(condition) && clock_monotonic_ns() < (deadline_ns);    \
         seen = wakeup_count(w)) {                                                                 \
        wakeup_wait(w, seen, deadline_ns);                                                         \
    }
