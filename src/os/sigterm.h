/* sigterm.h: calls a function before SIGTERM does something that may end the process at once.
 *
 * Our handler stands in for the default action, and in front of a handler in a C library that can
 * call _exit() or send a signal. It leaves alone an ignored signal, and every other handler.
 *
 * Ownership: one per process.
 * Threads:   any thread may call. All but the first three calls are async-signal-safe.
 * Fork:      the child inherits the handler, and calls _forget().
 * Limits:    we stand in front of the first four different handlers.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    SIGTERM_KILLS,      /* the default action */
    SIGTERM_IS_DROPPED, /* the default action of process 1 */
    SIGTERM_EXITS,      /* the handler is _exit() itself */
    SIGTERM_IS_HANDLED, /* by C code, which may or may not exit */
} sigterm_outcome;

/* Runs inside the signal handler. If it returns false, this signal is not passed on. */
typedef bool sigterm_callback(sigterm_outcome outcome);

/* NULL removes our handler. One that has been chained over ours may still call it. Returns the
 * earlier callback. */
sigterm_callback *sigterm_intercept(sigterm_callback *callback);

/* Puts our handler back, if it is wanted and something has replaced it. */
void sigterm_watch(void);

/* Call when the signal's action has just been set through the interpreter. */
void sigterm_note_interpreters_action(void);

/* For the callback, on one thread at a time: has its signal delivered again. False if it cannot. */
bool sigterm_repeat_after(int64_t delay_ns);

bool sigterm_is_pending(void);
bool sigterm_would_kill(void);
void sigterm_kill(void); /* by the default action */
void sigterm_forget(void);
