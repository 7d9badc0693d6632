/* termination.h: sends the last windows when SIGTERM is about to end the process.
 *
 * The handler asks our threads to flush, and holds its own thread still meanwhile. That thread may
 * have been interrupted with a lock that an upload needs, such as malloc()'s. So whenever one of
 * our threads waits for a lock, or they have ended for a fork, the handler returns, and has the
 * signal delivered again a moment later. To the application it has then merely arrived late.
 *
 * Ownership: one per process.
 * Threads:   any thread may call. One handler at a time waits; another signal merges with it.
 * Fork:      the child calls _forget().
 * Limits:    the recorders' ending timeout. A handler in C, which may not end the process at all,
 *            waits for the destinations for at most 0.4 s.
 */
#pragma once

#include <stdbool.h>

bool termination_flush_first(bool on); /* returns whether it was on */

/* Does not return if a SIGTERM that will kill the process is waiting for its flush. For a thread
 * that holds none of our locks, and is about to fork, exec or exit. */
void termination_finish_if_begun(void);

/* The same, just after this thread has sent SIGTERM, perhaps to its own process. */
void termination_wait_for_own_signal(void);

unsigned termination_signals_dropped(void); /* as process 1, where they would have gone unnoticed */

void termination_forget(void);
