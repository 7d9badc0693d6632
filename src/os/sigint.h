/* sigint.h: notices Ctrl-C while an application thread waits for a delivery.
 *
 * Ownership: one watch per process. A _begin() inside another does nothing, and returns false.
 * Threads:   any thread may call, and every call is async-signal-safe.
 * Fork:      the child calls _end(true), as the watch was another thread's.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    SIGINT_PASS_ON, /* to the application's handler */
    SIGINT_SWALLOW, /* the application has ended, so its status must not change */
} sigint_mode;

/* Give the result to _end(). */
bool sigint_watch_begin(sigint_mode mode);
void sigint_watch_end(bool began);

/* The monotonic time of the first Ctrl-C during this watch, or 0. */
int64_t sigint_seen_at_ns(void);
