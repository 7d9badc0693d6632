/* control.h: the thread that answers `dump`, `top` and `record` over a local socket.
 *
 * It never takes the GIL, so it answers while the application hangs. With no client it never wakes,
 * unless it has to share the application's descriptors: it then checks its socket each second.
 *
 * Ownership: one per process.
 * Threads:   any thread may call, without the GIL, once interp_prepare() has succeeded.
 * Fork:      see process.h. In a child it counts as stopped.
 * Limits:    those of server.h. _stop() waits up to a second for the thread. Under a seccomp filter
 *            that came after the start, it leaves the thread asleep until the next pause.
 */
#pragma once

#include "sampler/sampler.h"

/* `own` has the process's settings, and a second call only changes those, for later requests. The
 * socket opens a moment after this returns. Returns 0, ENOTSUP in a sandbox that forbids it,
 * ENOPROTOOPT if clients could not be told apart, or the errno value of a thread that cannot
 * start. */
int control_start(const sampler_config *own);

void control_stop(void); /* also ends its clients' recordings; may be repeated */
