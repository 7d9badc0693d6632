/* io_wait.h: lets one of our threads sleep until a socket is ready, or another thread wakes it.
 *
 * poll() will not do. The sleeper has a descriptor table of its own, so no other thread could reach
 * a pipe in it, and a pipe in the application's table would be the application's to close. Instead
 * the sockets and the waker send the thread SIGSTKFLT, which Linux has no use for. The thread keeps
 * that blocked and takes it with sigtimedwait(), so it has no handler, and reaches no other thread.
 *
 * Ownership: the caller owns the structure. All zeros is one that has no thread.
 * Threads:   any thread may call _interrupt(), but no signal handler. The rest are the sleeper's.
 * Fork:      the child sets it to all zeros.
 * Limits:    the sleeper needs CALLS_FOR_CONTROL. It is not told which socket is ready, nor told
 *            again about what it has left unread.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    _Atomic int32_t tid;
    _Atomic unsigned wakers; /* while there are any, that id must not pass to another thread */
} io_wait;

void io_wait_begin(io_wait *w);
void io_wait_end(io_wait *w);

bool io_wait_watch(int fd); /* for the calling thread; false with errno set */

/* Returns at the monotonic deadline, or sooner. The result is 0; or EINTR if the process has been
 * stopped or has changed its user; or the errno value with which the kernel refuses the wait. */
int io_wait_until(int64_t deadline_ns);

void io_wait_interrupt(io_wait *w);
