/* sigterm.h: the opt-in handler that flushes, and then lets SIGTERM do what it would have done.
 *
 * Ownership: one per process. It covers the application's disposition, and remembers it.
 * Threads:   any thread may call, without the GIL or with it.
 * Fork:      the child inherits the handler, which flushes only the child's own recorders.
 * Limits:    the signal is held up for at most the upload timeout, and as long again by a fork.
 */
#pragma once

#include <stdbool.h>

/* The handler is taken out only if nobody has covered it. Otherwise it just passes signals on. */
void sigterm_set_flushing(bool on);

/* The disposition has just been replaced by one that does not chain to ours: cover it again. */
void sigterm_note_replacement(void);
