/* thread_locals.h: what each thread remembers for itself, where one of our threads needs it too.
 *
 * A thread's first use of a _Thread_local variable in a loaded library calls malloc(), which our
 * threads avoid (see base/private_heap.h). So they keep these on their stacks.
 *
 * Ownership: each thread has its own, which starts as zeros.
 * Threads:   any, but not in a signal handler.
 * Fork:      the child keeps those of the thread that forked.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    KEPT_FILES = 32
};

typedef struct {
    int32_t tid; /* 0 for none */
    int fd;
} kept_file;

typedef struct {
    int seccomp_filters; /* these two are sandbox.c's */
    unsigned unsafe_calls;
    bool has_private_descriptors; /* and so no stderr */
    kept_file kept_files[KEPT_FILES];
} thread_locals;

thread_locals *this_thread(void);
bool thread_is_ours(void); /* async-signal-safe, and if it is true, so is this_thread() */

/* The first call on one of our threads, with all zeros, and the last, with NULL. */
void thread_locals_use(thread_locals *storage);
