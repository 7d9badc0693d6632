/* errand.h: work that may block for ever, such as a write or a name lookup, on a thread that lasts
 * only as long as the work. The export thread looks in from time to time, and never waits for it.
 *
 * Ownership: the work embeds `errand` as its first member, and owns all that it touches. It is
 *            disposed of by whichever comes last: its end, or errand_drop().
 * Threads:   one at a time on the caller's side. Read the results once errand_is_done().
 * Fork:      call errand_wait() before. The child leaves it alone.
 * Limits:    where no thread can be had, the work is done at once on the caller's.
 */
#pragma once

#include "base/thread.h"

typedef struct errand errand;

typedef struct {
    const char *name; /* as for own_thread_start() */
    void (*run)(errand *self);
    void (*dispose)(errand *self);
    int64_t patience_ns; /* from its start: for so long it is waited for, at a fork or a stop */
    bool closes_all_it_opens; /* so it can have descriptors that the application cannot touch */
} errand_kind;

struct errand {
    const errand_kind *kind;
    own_thread thread;
    int64_t started_ns;
    _Atomic bool is_let_go; /* by one of the two sides */
};

void errand_start(errand *self, const errand_kind *kind);
bool errand_is_done(errand *self);

/* Both accept NULL. */
void errand_wait(errand *self);
void errand_drop(errand *self);
