/* thread.h: the profiler's own threads, and a wakeup to wake them with.
 *
 * Ownership: the caller owns both structures; all zeros is a valid initial state.
 * Threads:   one thread at a time starts or joins an profiler_thread. Any thread may use a wakeup.
 * Fork:      it waits, a second at most, for a thread that is being started. A child calls
 *            profiler_threads_forget() and never joins.
 * Limits:    a thread has a stack of 1 MiB, whatever RLIMIT_STACK or the C library would give.
 */
#pragma once

#include "os/sandbox.h"

#include <pthread.h>
#include <signal.h>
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
void profiler_threads_forget(void);

int32_t thread_native_id(void);

/* Of the calling thread. SIZE_MAX if unknown, as for the main thread, whose stack grows. */
size_t thread_stack_left(void);

/* For the calling thread. An application's thread takes our locks only between these two: its
 * signal handlers may fork or exit, and both come back to us. */
sigset_t signals_block(void);
void signals_restore(const sigset_t *before);

/* Has the process sent the signal `number` after `delay_ns`. Returns a timer to cancel, once, or
 * -1. A child does not inherit it. Both are safe in a signal handler. */
int signal_later(int number, int64_t delay_ns);
void signal_cancel(int timer);

/* Read the count, test your condition, then wait: a ring in between is not lost. */
typedef struct {
    _Atomic uint32_t rings;
} wakeup;

uint32_t wakeup_count(wakeup *b);
void wakeup_notify(wakeup *b); /* wakes every waiter; never blocks; safe in a signal handler */

/* Returns once the count differs from `seen`, at the monotonic `deadline_ns`, or spuriously. It is
 * safe in a signal handler. */
void wakeup_wait(wakeup *b, uint32_t seen, int64_t deadline_ns);
