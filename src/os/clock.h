/* clock.h: elapsed time, calendar time and CPU time, in nanoseconds. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

int64_t clock_monotonic_ns(void);
int64_t clock_unix_ns(void);
int64_t clock_own_cpu_ns(void); /* of the calling thread */

/* The kernel visits every thread for this, so its cost grows with their number. */
int64_t clock_process_cpu_ns(void);

/* False once the thread has ended. */
bool clock_thread_cpu_ns(int32_t tid, int64_t *out);

/* Whether CPU clocks move continuously. In some sandboxes they jump once per scheduler tick, and
 * a clock that stood still then proves nothing. */
bool clock_cpu_is_fine(void);

void clock_sleep_ns(int64_t duration_ns); /* a signal may cut it short */

static inline struct timespec timespec_of(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S};
}
