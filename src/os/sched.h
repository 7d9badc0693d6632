/* sched.h: what the kernel's scheduler knows of a thread, and what we ask of it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    SCHED_UNKNOWN,
    SCHED_RUNNABLE,
    SCHED_ASLEEP,         /* in something other than a futex */
    SCHED_ASLEEP_EXPOSED, /* likewise, in a call that a CPU timer's signal could end */
    SCHED_ASLEEP_ON_FUTEX,
    SCHED_ASLEEP_SOMEHOW, /* the kernel does not tell us in which call */
} sched_state;

/* Reads /proc, which costs as much as reading a whole stack. Sets *futex for _ON_FUTEX. */
sched_state sched_state_of(int32_t tid, uintptr_t *futex);

/* The same for a signal handler: false only if it is known not to be asleep on a futex. */
bool sched_may_wait_for_a_lock(int32_t tid);

/* How long ago a thread that waits for the caller's core last had it. That is less than the caller
 * has been awake if the caller took the core from it. For a thread of another core the result is
 * arbitrary, as each has its own clock. False if the kernel does not say. Reads /proc twice. */
bool sched_time_off_core(int32_t tid, int64_t *out_ns);

/* How long the calling thread has been ready to run but without a core, a CPU quota's delays
 * included; or -1 if unknown. It is also unknown to a thread that shares the application's
 * descriptors, among which a file should not keep coming and going. */
int64_t sched_core_wait_ns(void);

/* Asks that the calling thread be woken on time. `safe_calls` is from sandbox_safe_calls(). */
void sched_wake_promptly(unsigned safe_calls);
