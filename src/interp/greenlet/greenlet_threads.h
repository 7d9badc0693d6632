/* greenlet_threads.h: each thread's main greenlet and its hub, which no thread state leads to.
 *
 * Ownership: one table for the process. It holds no reference; a reader checks what it finds.
 * Threads:   written with the GIL, and read by anyone at any time, in a signal handler too.
 * Fork:      remains valid in the child, where the other threads' entries match no new thread.
 * Limits:    1,024 threads. Beyond that the oldest give way, until they next make a greenlet.
 */
#pragma once

#include <stdint.h>

typedef struct {
    uintptr_t main;  /* 0 for a thread that is not known to use greenlets */
    uintptr_t hub;   /* 0 unless gevent or eventlet has made one for it */
    uintptr_t state; /* greenlet's own for the thread */
} greenlet_thread;

/* `ident` and `id` are a thread_state's. Idents are reused, so the entry holds only for ids up to
 * `id`. With no `hub`, one that is known stays. */
void greenlet_threads_note(uint64_t ident, uint64_t id, greenlet_thread thread);
greenlet_thread greenlet_threads_find(uint64_t ident, uint64_t id);

/* For a hub that has been freed. */
void greenlet_threads_forget_hub(uint64_t ident);
