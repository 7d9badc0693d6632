/* thread_activity.h: decides whether a thread is computing, waiting for the GIL or asleep.
 *
 * A tick gives CPU only to a stack that this calls running or native, so in doubt it says asleep.
 */
#pragma once

#include "capture/labels.h"
#include "capture/thread_capture.h"

/* All zeros at first. A place is a hash of the leaf frame's code and instruction. */
typedef struct {
    sample_state state;
    bool has_state;
    bool is_guess;       /* from how its CPU clock moves, because the kernel would not tell us */
    bool was_exposed;    /* ever; see SCHED_ASLEEP_EXPOSED */
    bool awaits_core;    /* it is native, but was not on a core */
    uint64_t place;      /* where it was last seen */
    uint64_t rest_place; /* where it was last seen off the CPU, and in which state */
    sample_state rest_state;
    uint64_t gil_wait; /* a hash of the place and the futex where it last slept for the GIL */
} thread_activity;

typedef struct {
    int64_t clock_ns;   /* the thread's CPU clock just before the capture */
    int64_t gained_ns;  /* its rise since the reading before */
    int64_t elapsed_ns; /* since the previous tick */
} cpu_reading;

void thread_activity_update(thread_activity *activity, const thread_capture *capture,
                            cpu_reading cpu);

/* For a thread whose clock has not moved for `still_ns`. True if that changes its state. */
bool thread_activity_expire_guess(thread_activity *activity, int64_t still_ns,
                                  const gil_state *gil);

/* Call after _update(). Whether it was using a core at this tick, or would have been but for us. */
bool thread_activity_is_on_cpu(const thread_activity *activity, const gil_state *gil,
                               cpu_reading cpu);

bool thread_is_on_a_core(int32_t tid, int64_t cpu_before_ns);
