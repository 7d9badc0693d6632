/* thread_status.h: a thread's status file in /proc. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* In place of a number of seccomp filters. */
enum {
    FILTERS_UNCOUNTED = -1, /* there are some, and the kernel does not say how many */
    FILTERS_UNKNOWN = -2,   /* we could not ask just now; never equal to another count */
};

typedef struct {
    uint64_t blocked_signals; /* the lowest bit is signal 1; all of them if it does not say */
    int filters;
    bool has_no_new_privileges;
} thread_status;

/* `tid` is 0 for the calling thread. Returns 0 or an errno value. */
int thread_status_read(int32_t tid, thread_status *out);
