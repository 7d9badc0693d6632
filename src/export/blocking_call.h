/* blocking_call.h: work that may block for ever, such as a write or a name lookup, on a thread that
 * lasts only as long as the work. The export thread looks in from time to time, and never waits for
 * it.
 *
 * Ownership: the work embeds `blocking_call` as its first member, and owns all that it touches. It
 * is disposed of by whichever comes last: its end, or blocking_call_drop(). Threads:   one at a
 * time on the caller's side. Read the results once blocking_call_is_done(). Fork:      call
 * blocking_call_wait() before. The child leaves it alone. Limits:    where no thread can be had,
 * the work is done at once on the caller's.
 */
#pragma once

#include "os/thread.h"

typedef struct blocking_call blocking_call;

typedef struct {
    const char *name; /* as for profiler_thread_start() */
    void (*run)(blocking_call *self);
    void (*dispose)(blocking_call *self);
    int64_t patience_ns; /* from its start: for so long it is waited for, at a fork or a stop */
    bool closes_all_it_opens; /* so it can have descriptors that the application cannot touch */
} blocking_call_kind;

struct blocking_call {
    const blocking_call_kind *kind;
    profiler_thread thread;
    int64_t started_ns;
    _Atomic bool is_let_go; /* by one of the two sides */
};

void blocking_call_start(blocking_call *self, const blocking_call_kind *kind);
bool blocking_call_is_done(blocking_call *self);

/* Both accept NULL. */
void blocking_call_wait(blocking_call *self);
void blocking_call_drop(blocking_call *self);
