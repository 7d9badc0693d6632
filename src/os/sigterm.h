/* sigterm.h: calls a function on SIGTERM, and then lets the signal do what it would have done.
 *
 * Ownership: one per process. Our handler replaces the application's, and passes the signal on.
 * Threads:   any thread may call, with or without the GIL.
 * Fork:      the child inherits the handler, but no timer.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Runs inside the signal handler. If it returns false, this signal is not passed on. */
typedef bool sigterm_callback(void);

/* NULL removes our handler. If another handler has been chained over ours, ours must stay, and
 * then only passes signals on. */
void sigterm_intercept(sigterm_callback *callback);

/* Call after a handler that does not chain to ours has been set for the signal `number`. */
void sigterm_note_new_handler(long number);

/* These send SIGTERM to this process, and are async-signal-safe. _send_later() returns a timer,
 * which must be cancelled exactly once, or -1. */
void sigterm_send(void);
int sigterm_send_later(int64_t delay_ns);
void sigterm_cancel(int timer);
