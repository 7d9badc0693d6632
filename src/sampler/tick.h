/* tick.h: the time of the current tick, and where its samples and counts go. */
#pragma once

#include "os/clock.h"
#include "profile/window.h"

/* The time and the number of a tick. Number 0 is the start of sampling. */
typedef struct {
    int64_t ns; /* on the clock of tick_clock_ns() */
    int64_t tick;
} moment;

typedef struct {
    moment now;
    moment previous;
    int64_t period_ns;
    int64_t frozen_ns;      /* since the start; see freeze_watch.h */
    int64_t unix_offset_ns; /* from the time of a tick to its date */
    window *win;
    uint32_t sightings; /* threads that have seemed to be on a core at this tick */

    /* Since the start. */
    uint64_t samples;
    uint64_t unreadable; /* samples */
    uint64_t overflowed; /* threads and tasks that were left unread */
} tick_state;

/* A monotonic clock that stands still while the process is frozen, so nothing is charged for that.
 */
static inline int64_t tick_clock_ns(const tick_state *tick)
{
    return clock_monotonic_ns() - tick->frozen_ns;
}
