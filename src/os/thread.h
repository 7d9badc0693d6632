/* thread.h: the profiler's own threads.
 *
 * Ownership: the caller owns the structure. All zeros is a thread that has not started.
 * Threads:   one thread at a time starts or joins it.
 * Fork:      the last three functions are the fork handlers. A child never joins.
 * Limits:    a thread has a stack of 1 MiB, whatever RLIMIT_STACK or the C library would give.
 */
#pragma once

#include "os/sandbox.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    pthread_t handle;
    void (*run)(void *);
    void *argument;
    const char *name;
    sandbox_answer sandbox;
    _Atomic int32_t tid;
    int slot;
    bool started; /* and not yet joined */
} profiler_thread;

/* Runs `run(argument)` with every signal blocked. `name` is a literal of at most 15 bytes.
 * Returns 0 or an errno value. */
int profiler_thread_start(profiler_thread *thread, const char *name, void (*run)(void *),
                          void *argument);

/* Waits until the kernel no longer counts the thread. False if it is still running at the
 * monotonic `deadline_ns`: it may then be joined again, and what it uses must stay allocated. */
bool profiler_thread_join(profiler_thread *thread, int64_t deadline_ns);

/* The CPU time of all our threads in this process, ended ones included. */
int64_t profiler_threads_cpu_ns(void);

/* A thread says when it sleeps for want of work, so that a signal handler can tell that from a wait
 * for a lock. Where the kernel does not say what a thread is doing, the answer errs towards true.
 */
void profiler_thread_note_idle(const profiler_thread *self, bool idle);
bool profiler_threads_wait_for_a_lock(void);

void profiler_threads_before_fork(void); /* waits up to a second for a thread that is starting */
void profiler_threads_in_parent(void);
void profiler_threads_in_child(void);
