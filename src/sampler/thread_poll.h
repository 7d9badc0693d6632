/* thread_poll.h: one thread's part in a tick.
 *
 * Ticks measure wall time. CPU is sampled by the thread's timer or, if it has none, by the ticks
 * that see it on a core.
 */
#pragma once

#include "sampler/sampled_thread.h"

typedef enum {
    POLL_IDLE,
    POLL_RAN,
    POLL_GONE,
} poll_result;

/* Reads the thread if its clock has moved. If not, the open sample is still right, and is charged
 * later. */
poll_result thread_poll(sampled_thread *t, tick_state *tick, threads_shared *shared);
