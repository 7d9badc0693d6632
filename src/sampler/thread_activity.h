/* thread_activity.h: whether a thread computes, waits for the GIL or sleeps.
 *
 * CPU time goes only to a stack that this calls running or native, so it errs towards asleep.
 */
#pragma once

#include "capture/labels.h"
#include "capture/thread_capture.h"

/* All zeros at first. */
typedef struct {
    sample_state state;
    bool was_judged;
    bool is_inferred;    /* from how its clock moves, as the kernel would not say */
    uint64_t place;      /* where it was last seen */
    uint64_t rest_place; /* where it was last seen off the CPU, and why */
    sample_state rest_state;
} thread_status;

/* `cpu_ns` is the thread's clock just before the observation, and `gained_ns` its rise since the
 * reading before. */
void thread_status_update(thread_status *status, const workbench *bench, const observation *seen,
                          bool has_stack, int64_t cpu_ns, int64_t gained_ns);

/* For a thread whose clock has stood still for `still_ns`. True if that changes its state. */
bool thread_status_ripen(thread_status *status, int64_t still_ns, const gil_state *gil);

static inline bool state_is_on_cpu(sample_state state)
{
    return state == STATE_RUNNING || state == STATE_NATIVE;
}
