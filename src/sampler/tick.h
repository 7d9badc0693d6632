/* tick.h: the time of the current tick, and where its samples and counts go. */
#pragma once

#include "profile/window.h"

/* The time and the number of a tick. Number 0 is the start of sampling. */
typedef struct {
    int64_t ns; /* monotonic */
    int64_t tick;
} moment;

typedef struct {
    moment now;
    moment previous;
    int64_t period_ns;
    int64_t unix_minus_monotonic_ns;
    window *win;
    uint32_t sightings; /* threads that have seemed to be on a core at this tick */

    /* Since the start. */
    uint64_t samples;
    uint64_t unreadable; /* samples */
    uint64_t overflowed; /* threads and tasks that were left unread */
} tick_state;
