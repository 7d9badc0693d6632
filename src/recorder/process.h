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
 *   2. If it is Python's fork, our threads start again, and a postponed SIGTERM is sent again.
 * In the child, with no lock taken, as our threads may have been anywhere
 *   1. The interpreter's hook arranges for Python to start a new profiler once the fork returns.
 *   2. The recorders are abandoned, and all other state of the parent's is reset.
 * At C's exit(), before the exit handlers of libcurl and OpenSSL
 *   1. Each recorder that has an exporter is stopped and flushed, unless Python has done that.
 *   2. Our threads are shut out of libcurl.
 * When the main thread ends but the process does not
 *   1. Every recorder is stopped, as our threads would keep the process alive for ever.
 * On SIGTERM, if flushing is on
 *   1. During a fork, the signal is postponed until our threads are running again.
 *   2. Every recorder is flushed.
 *   3. The signal goes on to the application's handler, or takes its default action.
 *
 * Ownership: one per process. The fork and exit handlers are never removed.
 * Threads:   any thread may call. _install() and _watch_exit() need the GIL.
 * Limits:    SIGTERM is delayed by at most the upload timeout, and as long again by a fork.
 */
#pragma once

#include "recorder/recorder.h"

/* Call before the first recorder is made; it may be repeated. The arguments are the interpreter's
 * hooks, which run inside every fork, including one from C. */
void process_install(void (*before)(void), void (*child)(void));

/* Between recorder_new() and recorder_start(). */
void process_watch_exit(const recorder_config *config);

/* After Python's fork, in the parent, without the GIL. It undoes recorders_pause(). */
void process_resume_after_fork(void);

void process_flush_on_sigterm(bool on);
void process_note_signal_handler(long number); /* the application has just set one */
