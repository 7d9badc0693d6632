/* sampled_thread.h: one thread's samples, and its account of wall and CPU time.
 *
 * Ownership: the thread table owns these.
 * Threads:   one sampler.
 * Fork:      the child abandons them.
 * Limits:    CPU waits for a running stack for ten periods' worth, and is then <unattributed>.
 */
#pragma once

#include "sampler/stall_detector.h"
#include "sampler/thread_activity.h"

/* What a thread's suspended tasks need to know of it. */
typedef struct {
    uintptr_t address; /* 0 if the thread runs no loop */
    uintptr_t running_task;
    bool has_covered_tasks; /* executing, but under the running one */
    uint64_t context_switches;
    stack_part prefix;
} running_loop;

typedef struct {
    uintptr_t address;
    uint64_t id;
    bool has_begun; /* it has been seen with a frame, so its ids are its own */
    bool must_read; /* even if its clock stands still */
    bool is_cold;
    int64_t polled_at; /* a tick */
    size_t slot;       /* in the table's hot or cold list */

    int64_t cpu_ns;     /* its clock at the last reading */
    int64_t carried_ns; /* CPU that waits for the thread to be seen running */
    int64_t ran_at_ns;
    track time;

    uintptr_t object; /* its threading.Thread, if known */
    object_slot name_slot;
    int64_t named_at_ns;
    bool has_new_name; /* which its next read will take */
    uintptr_t span;    /* that its open sample is labelled with */
    thread_labels labels;
    stall_watch stalls;
    thread_status status;
    observer_memory memory;
    running_loop loop;
    task_ring ring;
} sampled_thread;

enum {
    LEFT_CLOCKS = 256
};

/* A C library's thread gets a new state for each call into Python, but keeps its one clock. */
typedef struct {
    int32_t tid;
    int64_t cpu_ns;
} left_clock;

typedef struct {
    /* Copied along with any thread that is read, which saves a call. */
    gil_state gil;
    thread_list list;
    int64_t interpreter_read_at; /* a tick */
    bool clocks_are_fine;
    int64_t charged_cpu_ns; /* over all threads, ever */
    left_clock left_clocks[LEFT_CLOCKS];
} thread_accounts;

typedef enum {
    POLL_STILL,
    POLL_RAN,
    POLL_GONE,
} poll_result;

/* For a thread that is older than the sampler: only its CPU from now on counts. */
void sampled_thread_start_clock(sampled_thread *t, const thread_state *state);

/* Reads the thread if its clock has moved. If not, the open sample still holds, and is charged
 * later. */
poll_result sampled_thread_poll(sampled_thread *t, workbench *bench, thread_accounts *accounts);

/* Both read through bench->snap, which may defer. The first costs a tenth of the second. */
bool sampled_thread_may_be_renamed(const sampled_thread *t, const workbench *bench);
void sampled_thread_check_name(sampled_thread *t, const workbench *bench);

/* Puts all of its time up to `until` into the window. */
void sampled_thread_settle(sampled_thread *t, workbench *bench, moment until);
void sampled_thread_leave_clock(const sampled_thread *t, thread_accounts *accounts);
void sampled_thread_forget_window(sampled_thread *t);
void sampled_thread_free(sampled_thread *t);
