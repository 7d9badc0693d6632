/* sampling_thread.h: the thread that ticks a sampler and hands its windows to an exporter.
 *
 * Ownership: it owns the sampler, and borrows the exporter until _join() has returned true.
 * Threads:   the caller serialises _resume(), _pause() and _dismiss(); after that, one thread calls
 *            _join(). Any thread may flush. The thread takes no lock that these calls hold.
 * Fork:      the child calls _abandon(), and nothing else.
 * Limits:    _pause() and _resume() wait a second at most.
 */
#pragma once

#include "export/exporter.h"
#include "os/thread.h"
#include "recorder/checkpoint_timer.h"
#include "recorder/pacer.h"
#include "sampler/sampler.h"

typedef struct {
    profiler_thread thread;
    _Atomic int order;
    _Atomic uint64_t flushes_asked;
    _Atomic uint64_t flushes_done;
    wakeup wake;
    wakeup flushed;
    bool shares_descriptors; /* the reader holds one, which a change of user may put out of reach */
    bool is_dismissed;
    _Atomic bool is_over; /* no more windows are coming */
    _Atomic uint64_t turns;
    uint64_t stuck_in_turn; /* where the thread was when a wait last gave up on it, plus one */

    /* The thread's own, for as long as it runs. */
    _Atomic(sampler *) sampler;
    exporter *exporter;
    pacer pacer;
    int64_t upload_interval_ns;
    int64_t upload_at_ns;
    drafter drafter;
    window *last_window;

    _Atomic uint64_t ticks, samples, unreadable, overflowed;
    /* Whoever asks reads the thread's clock, which spares each tick a system call. */
    _Atomic int32_t clock_tid; /* 0 between threads */
    _Atomic int64_t clock_base_ns;
    _Atomic int64_t ended_cpu_ns; /* of the threads that forks have ended, and of the last */
    _Atomic double rate;
} sampling_thread;

/* `st` is all zeros but for shares_descriptors. With an interval of 0 there is only the last
 * window, and an exporter gets drafts of it meanwhile. */
void sampling_thread_init(sampling_thread *st, sampler *s, exporter *exp, pace wanted,
                          int64_t upload_interval_ns);

int sampling_thread_resume(sampling_thread *st); /* also the first start; 0 or an errno value */

/* Deadlines are kept. A thread that is stuck is waited for once, and then left running. */
void sampling_thread_pause(sampling_thread *st);
void sampling_thread_abandon(sampling_thread *st);

/* Returns once the open window is with the exporter, or at the deadline. Async-signal-safe. */
void sampling_thread_flush(sampling_thread *st, int64_t deadline_ns);

/* Tells the thread to end for good, with `flush` after closing the last window. Does not wait. */
void sampling_thread_dismiss(sampling_thread *st, bool flush);

/* The caller owns *last, which is the last window if no exporter took it. False if the thread is
 * still running at the deadline: `st` and the exporter must then never be freed. */
bool sampling_thread_join(sampling_thread *st, int64_t deadline_ns, window **last);

void sampling_thread_read_stats(const sampling_thread *st, sampler_counts *counts, int64_t *cpu_ns,
                                double *rate);
