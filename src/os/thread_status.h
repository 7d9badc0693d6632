/* thread_status.h: a thread's status file in /proc. Any thread may call; async-signal-safe. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t blocked_signals; /* the lowest bit is signal 1; all of them if it does not say */
    int filters;              /* as sandbox_count_filters() gives them */
} thread_status;

/* `tid` is 0 for the calling thread. Returns 0 or an errno value. */
int thread_status_read(int32_t tid, thread_status *out);
