/* sampling_thread.h: the thread that ticks a sampler and hands its windows to an exporter.
 *
 * Ownership: it owns the sampler, and borrows the exporter until _join() has returned true.
 * Threads:   as in pausable_thread.h; the caller pauses and resumes `thread` itself. Any thread may
 *            flush.
 * Fork:      the child calls _abandon(), and nothing else.
 */
#pragma once

#include "base/pausable_thread.h"
#include "export/exporter.h"
#include "recorder/checkpoint_timer.h"
#include "recorder/pacer.h"
#include "sampler/sampler.h"

typedef enum {
    WINDOW_NONE,
    WINDOW_CHECKPOINT,
    WINDOW_CLOSED,
} window_kind;

typedef struct {
    pausable_thread thread;
    _Atomic uint64_t flushes_asked;
    _Atomic uint64_t flushes_done;
    wakeup flushed;
    /* The reader holds a descriptor, which it could not open again after a change of user. */
    bool shares_descriptors;
    _Atomic bool flushes_at_stop;
    _Atomic bool is_over; /* no more windows are coming */

    /* What _take_census() and _take_window() ask for, and the answers until they are taken. */
    _Atomic bool wants_census;
    _Atomic window_kind wants_window;
    _Atomic(census *) census;
    _Atomic(window *) window;

    /* The thread's own, for as long as it runs. */
    _Atomic(sampler *) sampler;
    exporter *exporter;
    pacer pacer;
    int64_t ticks_took_ns;
    int64_t frozen_ns; /* as far as the pacer knows */
    int64_t upload_interval_ns;
    int64_t upload_at_ns;
    checkpoint_timer checkpoints;
    window *last_window;

    _Atomic uint64_t ticks, samples, unreadable, overflowed;
    _Atomic int64_t handlers_ns;
    /* The caller of _read_stats() reads the thread's clock, which saves each tick a system call. */
    _Atomic int32_t clock_tid; /* 0 between threads */
    _Atomic int64_t clock_base_ns;
    _Atomic int64_t ended_cpu_ns; /* the total of the threads that have ended */
    _Atomic double rate;
} sampling_thread;

/* `st` is all zeros but for shares_descriptors. With an interval of 0 there is only the last
 * window, and a flush gives the exporter a checkpoint of it. */
void sampling_thread_init(sampling_thread *st, sampler *s, exporter *exp, pace wanted,
                          int64_t upload_interval_ns, bool is_forked);

void sampling_thread_abandon(sampling_thread *st);

/* _flush() has the open window handed to the exporter, and returns a ticket. _wait() returns
 * whether that has happened by the monotonic deadline. Both are async-signal-safe. */
uint64_t sampling_thread_flush(sampling_thread *st);
bool sampling_thread_wait(sampling_thread *st, uint64_t ticket, int64_t deadline_ns);

/* One thread at a time calls these, and owns the result. It is NULL if the thread has not answered
 * by the monotonic deadline, or has nothing to give. A late window goes to the next call, which
 * must ask for the same kind. Windows may be taken only where there is no exporter. */
census *sampling_thread_take_census(sampling_thread *st, int64_t deadline_ns);
window *sampling_thread_take_window(sampling_thread *st, window_kind kind, int64_t deadline_ns);

/* Frees the answers that nobody took. Call it once the thread has been joined. */
void sampling_thread_free_answers(sampling_thread *st);

/* Tells the thread to end for good, with `flush` after closing the last window. Does not wait. */
void sampling_thread_stop(sampling_thread *st, bool flush);

/* The caller owns *last, which is the last window if no exporter took it. False if the thread is
 * still running at the deadline: `st` and the exporter must then never be freed. */
bool sampling_thread_join(sampling_thread *st, int64_t deadline_ns, window **last);

void sampling_thread_read_stats(const sampling_thread *st, sampler_counts *counts, int64_t *cpu_ns,
                                double *rate);
