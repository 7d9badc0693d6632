/* freeze_watch.h: finds the time for which the whole process was frozen, as by SIGSTOP, a paused
 * container, or a serverless platform between two invocations.
 *
 * The only sign of a freeze is that the sampler comes late. But it is also late when it has to wait
 * for a core, or is held up while the application runs on, and that time is real. So a delay is
 * a freeze only if neither explains it.
 *
 * Ownership: the sampler has one.
 * Threads:   the sampler's, which calls _start() whenever it is a new thread.
 * Fork:      the child abandons it.
 * Limits:    a freeze under 0.25 s is not found; nor one under 1 s if the kernel does not tell how
 *            long a thread has waited for a core.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t at_ns;
    int64_t value_ns;
} freeze_reading;

typedef struct {
    int64_t checked_at_ns;  /* the time of the tick: a later reading could be from after a freeze */
    int64_t charged_cpu_ns; /* at that time */
    freeze_reading uncharged_cpu;
    freeze_reading core_wait; /* -1 if unknown */
} freeze_watch;

/* In both, `charged_cpu_ns` is the CPU that ticks have found on threads' clocks so far. */
void freeze_watch_start(freeze_watch *watch, int64_t charged_cpu_ns);

/* Call before each tick. Returns the length of a freeze since the last call, or 0. */
int64_t freeze_watch_check(freeze_watch *watch, int64_t period_ns, int64_t charged_cpu_ns,
                           size_t threads);
