/* exporter.h: the thread that encodes closed windows and delivers them to their destinations.
 *
 * Ownership: the configuration is copied, and submitted windows become the exporter's.
 * Threads:   the owner serialises _pause(), _resume() and _stop(). Any thread may make the other
 *            calls, at any time before _free().
 * Fork:      pause before, resume in the parent, abandon in the child.
 * Limits:    8 windows or 96 MiB wait to be encoded, and then 16 profiles or 16 MiB wait for each
 *            destination. The oldest is dropped and counted. No descriptor is held while idle.
 */
#pragma once

#include "export/destinations/destination.h"

typedef struct exporter exporter;

/* Starts the thread. Returns 0 or an errno value. The libraries read the environment now, so that
 * the thread need not. Call it where setenv() cannot run, which in Python is with the GIL held. */
int exporter_start(const exporter_config *config, exporter **out);

/* Never waits for encoding, the disk or the network. The window may have parts left to merge. */
void exporter_submit(exporter *exp, window *win);

/* A copy of a window that is still open, for the file destination alone. Submit one only when
 * _wants_checkpoint(): on a slow disk, outdated ones would pile up and delay the last window. */
void exporter_submit_checkpoint(exporter *exp, window *copy);
bool exporter_wants_checkpoint(exporter *exp);
void exporter_discard_checkpoint(exporter *exp); /* has _stop() remove the partial file */

/* _drain() has what is queued tried at once, backoff or not, and returns a ticket. _wait() returns
 * true when every window submitted before that has been delivered or has failed one more attempt,
 * or once the exporter has stopped; and false at the monotonic deadline. These three are
 * async-signal-safe. */
uint64_t exporter_drain(exporter *exp);
bool exporter_wait(exporter *exp, uint64_t ticket, int64_t deadline_ns);
bool exporter_is_encoding(const exporter *exp);
void exporter_hurry(exporter *exp); /* for the next second, encoding waits for no server */

pausable_thread *exporter_thread(exporter *exp); /* only to wake it */

void exporter_stats_read(exporter *exp, delivery_stats *out);
uint64_t exporter_lost_in_merging(const exporter *exp); /* as window_lost_in_all() counts */

/* Ends the thread without waiting for the network; an upload in flight goes on after _resume().
 * A write or a DNS lookup that hangs is waited for briefly, once, and then left running. */
void exporter_pause(exporter *exp);
int exporter_resume(exporter *exp); /* 0 or an errno value */

/* In a forked child, paused or not: closes inherited sockets, and touches no lock, no curl handle
 * and no allocator. Async-signal-safe. The memory is left behind. */
void exporter_abandon(exporter *exp);

/* Drops what is undelivered, and ends the thread. A thread that is stuck is left behind at
 * `deadline_ns`, or after 200 ms if that is later. */
void exporter_stop(exporter *exp, int64_t deadline_ns);

/* After _stop(). A thread that was left behind keeps its memory. */
void exporter_free(exporter *exp);
