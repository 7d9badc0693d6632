/* pausable_thread.h: a thread that works in short steps, and can end between any two of them.
 *
 * Pausing ends the thread, so that a fork does not see it, and resuming starts a new one. The work
 * must therefore keep nothing on the stack between steps. Between steps the thread gives up any
 * capability that the main thread no longer has.
 *
 * Ownership: the caller owns the structure, and sets its first three fields. The rest is zeros.
 * Threads:   the caller serialises _resume(), _pause() and _stop(). After _stop(), one thread calls
 *            _join(). Any thread may call _wake(), which is as async-signal-safe as `interrupt`.
 * Fork:      pause before, and resume in the parent. The child leaves it alone.
 * Limits:    _pause() and _resume() each wait up to a second for the thread, and only once for a
 *            step that is stuck. The thread is then left running.
 */
#pragma once

#include "os/thread.h"
#include "os/wakeup.h"

/* Each function is called on the thread, with `owner`. */
typedef struct {
    const char *thread_name;
    void (*begin)(void *owner);   /* at each start of a thread; may be NULL */
    int64_t (*step)(void *owner); /* returns the monotonic time at which the next step is due */
    void (*end)(void *owner, bool is_stop); /* at each pause, and at the stop; may be NULL */

    /* Both or neither, for work that waits for more than _wake(). The first sleeps until that time
     * at most, or returns false to leave that to us. The second ends the sleep, from any thread. */
    bool (*sleep_until)(void *owner, int64_t due_ns);
    void (*interrupt)(void *owner);
} pausable_work;

typedef struct pausable_thread {
    const pausable_work *work;
    void *owner;
    struct pausable_thread *follower; /* woken when the capabilities change, or NULL */

    profiler_thread thread;
    wakeup wake;
    _Atomic int request;
    _Atomic uint64_t steps;
    uint64_t stuck_step; /* the value of `steps` when a wait last timed out */
    int timeouts;        /* in that step */
    bool is_stopping;
} pausable_thread;

/* Also the first start. Returns 0 or an errno value. After _stop() these two do nothing. */
int pausable_thread_resume(pausable_thread *t);
void pausable_thread_pause(pausable_thread *t);

/* Asks the thread to end for good, and does not wait. If it is paused, `end` is not called. */
void pausable_thread_stop(pausable_thread *t);

/* False if the thread is still running at the monotonic deadline. It is then detached, and neither
 * `t` nor its owner may ever be freed. */
bool pausable_thread_join(pausable_thread *t, int64_t deadline_ns);

/* Has it take a step now. */
static inline void pausable_thread_wake(pausable_thread *t)
{
    wakeup_notify(&t->wake);
    if (t->work->interrupt != NULL) {
        t->work->interrupt(t->owner);
    }
}

/* Makes `t` a follower of every other thread. There is one such, and it is never freed. */
void pausable_thread_follow_all(pausable_thread *t);
