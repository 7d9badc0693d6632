/* blocking_call.h: runs a call that may block for ever, such as a write or a DNS lookup, on a
 * short-lived thread. The caller polls for the result.
 *
 * Ownership: the call's state embeds `blocking_call` as its first member, and owns all that it
 *            uses. It is disposed of once the call has ended and _drop() has been called.
 * Threads:   one at a time on the caller's side. Read the results once _is_done() is true.
 * Fork:      call _wait() before. The child leaves it alone.
 * Limits:    if no thread can be started, the call runs at once on the caller's thread.
 */
#pragma once

#include "os/thread.h"

typedef struct blocking_call blocking_call;

typedef struct {
    const char *name; /* as for profiler_thread_start() */
    void (*run)(blocking_call *self);
    void (*dispose)(void *self);
    int64_t max_wait_ns;          /* how long after the call's start _wait() gives up */
    bool has_private_descriptors; /* only for a call that closes all that it opens */
    bool is_interruptible;        /* `run` polls _is_interrupted(); max_wait_ns counts from then */
} blocking_call_kind;

struct blocking_call {
    const blocking_call_kind *kind;
    profiler_thread thread;
    int64_t started_ns;             /* 0 until it is started */
    _Atomic bool is_released;       /* set by the call's end or by _drop(), whichever is first */
    _Atomic int64_t interrupted_ns; /* 0 until the first _wait(), if the kind is interruptible */
};

/* Returns `self`, which counts as done until it is started. It may be started again once it is done
 * and _wait() has returned. */
blocking_call *blocking_call_init(blocking_call *self, const blocking_call_kind *kind);
void blocking_call_start(blocking_call *self);
bool blocking_call_is_done(blocking_call *self);

/* For `run`: whether the caller is waiting for it to return. */
bool blocking_call_is_interrupted(const blocking_call *self);

/* Both accept NULL. _drop() waits like _wait(), and then gives up ownership. */
void blocking_call_wait(blocking_call *self);
void blocking_call_drop(blocking_call *self);
