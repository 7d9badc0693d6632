/* process.h: the one owner of the process's fork, exit and signal handling in C.
 *
 * Other modules only export functions for it to call. This is the order.
 *
 * Before a fork
 *   1. If it is Python's fork, our threads end, so that the child inherits no lock that they hold
 *      and CPython has no second thread to warn about. A fork from C skips this, and is still safe.
 *   2. Wait until none of our threads is inside libcurl.
 *   3. Wait until none of our threads is being created.
 *   4. The interpreter's hook runs.
 * In the parent
 *   1. Steps 3 and 2 are undone.
 *   2. If it is Python's fork, our threads start again.
 * In the child, with no lock taken, as our threads may have been anywhere
 *   1. The interpreter's hook arranges for Python to start a new profiler once the fork returns.
 *   2. The control socket and the recorders are abandoned, and the parent's other state is reset.
 * At C's exit(), before the exit handlers of libcurl and OpenSSL
 *   1. Each recorder that has an exporter is stopped and flushed, unless Python has done that.
 *   2. Our threads are shut out of libcurl.
 * When the main thread ends but the process does not
 *   1. The control socket and every recorder are stopped, as our threads would keep it alive.
 * At os._exit()
 *   1. Signals and timers, ours too, are disarmed, so that nothing changes the status.
 *   2. Each recorder that has an exporter is stopped and flushed.
 *   3. Under `run`, the summary is printed.
 * Before os.exec*()
 *   1. Each recorder that has an exporter is flushed.
 * On a SIGTERM that has no Python handler, if flushing is on (see termination.h)
 *   1. Each recorder that has an exporter is flushed.
 *   2. The signal takes its default action, or goes on to the handler that C code has set.
 * Around signal.signal(), for the signal of the CPU timers (see cpu_signal.h)
 *   1. The timers stop. They start again unless the application now has a use for that signal.
 * Around os.setuid() and its relatives, and an os.unshare() that needs a single thread
 *   1. Our threads end, and afterwards start again with the caller's credentials.
 *
 * Ownership: one per process. The fork and exit handlers are never removed.
 * Threads:   any thread may call. _install() and _watch_exit() need the GIL.
 * Limits:    an ending is delayed by at most the ending timeout, and 0.2 s to end our threads.
 */
#pragma once

#include "os/signals.h"
#include "recorder/recorder.h"

/* Call before the first recorder is made; it may be repeated. The arguments are the interpreter's
 * hooks, which run inside every fork, including one from C. */
void process_install(void (*before)(void), void (*child)(void));

/* Between recorder_new() and recorder_start(). */
void process_watch_exit(const recorder_config *config);

/* The control socket, which is in a room above this one. It makes recorders of its own, so it is
 * paused and stopped before the recorders, and resumed after them. */
typedef struct {
    void (*pause)(void);
    void (*resume)(void);
    void (*stop)(void);
    void (*abandon)(void); /* in a forked child; async-signal-safe */
} process_listener;

/* Before each start of its thread. `listener` is never freed. */
void process_watch_listener(const process_listener *listener);

/* Around a fork or a change of credentials. Keep the GIL for the pause: a thread that took it and
 * stayed in C would leave a SIGTERM with no thread of ours to flush. */
void process_pause(void);
void process_resume(void);

/* Between these two calls, neither the application's timers nor Ctrl-C can change the status. */
typedef struct {
    paused_timers timers;
    bool is_watching;
} ending_guard;

ending_guard process_begin_ending(void);
void process_leave_ending(const ending_guard *guard);

/* Call these with the GIL, so that no other thread runs Python code. `last_step` may be NULL. */
_Noreturn void process_exit_now(int status, void (*last_step)(void));
void process_before_exec(void);

/* While we delay an ending, the application's other threads run on. They must not replace it with
 * another, or start a process that would not have existed. This does not return during one. */
void process_yield_to_ending(void);

bool process_flush_on_sigterm(bool on);       /* returns whether it was on */
void process_note_signal_sent(long number);   /* does not return if that has ended the process */
void process_note_signal_action(long number); /* the interpreter has just set it */
void process_note_signal_mask(void);          /* the calling thread's may block a signal */

/* Around the interpreter's attempt to set a signal's action. */
void process_before_signal_action(long number);
void process_after_signal_action(long number, uintptr_t in_interpreter);

/* Before a recorder with CPU timers is made. `in_interpreter` is any address in Python's code. */
void process_note_signal_actions(uintptr_t in_interpreter);
