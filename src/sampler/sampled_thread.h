/* sampled_thread.h: one thread's samples, and how much of its wall and CPU time has been charged.
 *
 * Ownership: the thread table owns these.
 * Threads:   one sampler.
 * Fork:      the child abandons them.
 */
#pragma once

#include "capture/renderer.h"
#include "sampler/cpu_accounts.h"
#include "sampler/stall_detector.h"
#include "sampler/thread_activity.h"
#include "sampler/thread_rest.h"
#include "sampler/thread_timer.h"
#include "sampler/thread_wait.h"

/* What a thread's suspended tasks need to know about it. */
typedef struct {
    uintptr_t address; /* of its loop or runner; failing that, of its hub; or else 0 */
    bool is_trio;
    greenlet_thread greenlets; /* all zeros without a hub */
    task_ref running_task;
    uint64_t base_hash; /* of what the loop's tasks take from the thread, but its name */
    uint64_t context_switches;
    loop_prefix prefix;
} running_loop;

/* One that a thread took of itself. */
typedef struct {
    sample row;
    uint64_t context_switches;
} self_sample;

typedef struct {
    uintptr_t address;
    uint64_t id;
    bool has_begun;              /* it has been seen with a frame, so its ids are its own */
    bool must_read;              /* even if its clock has not moved */
    bool tasks_may_have_changed; /* the table clears it */
    bool read_has_failed;        /* so it is read again at the next tick */
    bool is_cold;
    int64_t polled_at; /* a tick */
    size_t slot;       /* in the table's hot or cold list */

    int64_t cpu_ns; /* its clock at the last reading */
    int64_t ran_at_ns;
    uint64_t gil_switches; /* at its last poll, if clocks are coarse */
    open_sample open;
    thread_rest rest;

    account_id account;            /* ACCOUNT_NONE until it has used CPU in this window */
    int64_t jobs_charged_until_ns; /* on its clock */
    thread_timer timer;
    buffer unrecorded;  /* self_sample[] */
    self_sample latest; /* in Python code; it has no account if there is none in this window */
    int64_t busy_ns;    /* CPU in one context, less a multiple of its sleep */
    /* As of its last read, and whether that still holds for its loop, step and labels. */
    uint64_t context_switches;
    bool may_repeat;

    uintptr_t object; /* its threading.Thread, if known */
    object_slot name_slot;
    int64_t named_at_ns;
    bool has_new_name;  /* its next read will take it */
    uintptr_t span;     /* the one that its open sample is labelled with */
    uintptr_t request;  /* likewise */
    int64_t slow_at_ns; /* of that request */
    thread_labels labels;
    stall_detector stall;
    thread_activity activity;
    thread_wait waiting;
    capture_hints hints;
    running_loop loop;
    uintptr_t ring; /* see thread_task_ring() */
} sampled_thread;

enum {
    SAVED_CLOCKS = 256
};

/* A C library's thread gets a new thread state for each call into Python, but has one CPU clock. */
typedef struct {
    int32_t tid;
    int64_t cpu_ns;
} saved_clock;

/* What all the threads of one table share. */
typedef struct {
    stack_reader *reader;
    renderer *renderer;
    cpu_events *cpu_events; /* NULL without timers */
    wait_table *waits;      /* NULL without `locks` */
    cpu_accounts accounts;
    int64_t stall_threshold_ns;
    int64_t stalls;

    gil_state gil; /* as last seen */
    bool clocks_are_fine;
    int64_t charged_cpu_ns; /* over all threads, ever */
    saved_clock saved_clocks[SAVED_CLOCKS];
} threads_shared;

/* As under an old gVisor, where each word that is read takes a system call of tens of microseconds.
 */
static inline bool reads_are_slow(const threads_shared *shared)
{
    return !shared->clocks_are_fine && shared->reader->memory.method == READ_BY_PROC_MEM;
}

/* For a thread that is older than the sampler: only its CPU from now on counts. */
void sampled_thread_start_clock(sampled_thread *t, const thread_state *state);
void sampled_thread_save_clock(const sampled_thread *t, threads_shared *shared);

/* For the first time that it is seen with a frame. *used_ns is the CPU that it has used since
 * sampling began. False if its name could not be read yet. */
bool sampled_thread_begin(sampled_thread *t, const tick_state *tick, const threads_shared *shared,
                          const thread_capture *capture, int64_t *used_ns);

/* Call just after its stack was read. False if a read failed, or if it has no frames by now: it may
 * have ended, and its Thread object's memory may belong to another. */
bool sampled_thread_update_name(sampled_thread *t, snapshot *snap, int64_t now_ns,
                                const thread_state *state);

/* `snap` may defer reads. The first call costs a tenth of the second. */
bool sampled_thread_may_be_renamed(const sampled_thread *t, snapshot *snap, int64_t now_ns);
void sampled_thread_check_name(sampled_thread *t, snapshot *snap, int64_t now_ns);

/* Records the samples that it took of itself, up to a count of context switches. They are part of a
 * stall only if they are from the step in which it was last seen. */
void sampled_thread_record_own_samples(sampled_thread *t, window *win, uint64_t until_switches);

/* Puts all of its time up to `until` into the window. */
void sampled_thread_flush(sampled_thread *t, tick_state *tick, threads_shared *shared,
                          moment until);
void sampled_thread_describe_account(sampled_thread *t, window *win, threads_shared *shared);
void sampled_thread_forget_window(sampled_thread *t);
void sampled_thread_free(sampled_thread *t);
