/* flush.h: closes a sampler's window, and waits for its delivery a little at a time.
 *
 * Ownership: the caller owns the progress. The sampling thread, which has an exporter, is borrowed.
 * Threads:   any; one at a time for each progress. Every call is async-signal-safe.
 * Limits:    the deadline, which Ctrl-C during a sigint.h watch brings forward.
 */
#pragma once

#include "recorder/sampling_thread.h"

typedef struct {
    int64_t deadline_ns;
    uint64_t close_ticket;
    uint64_t drain_ticket; /* 0 until the window is closed */
    bool is_drained;
} flush_progress;

flush_progress flush_begin(sampling_thread *st, int64_t deadline_ns);

/* Waits until `until_ns` at the latest. True once it is over: delivered, failed or timed out. */
bool flush_continue(sampling_thread *st, flush_progress *flush, int64_t until_ns);

int64_t deadline_after_ctrl_c(int64_t deadline_ns);
int64_t next_ctrl_c_check_ns(int64_t deadline_ns); /* how long one wait may last */
