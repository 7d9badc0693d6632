#include "base/pausable_thread.h"

#include "os/capabilities.h"
#include "os/clock.h"

#include <errno.h>

/* Long enough for any step. After it a fork goes ahead beside the thread, which is safe. */
#define MAX_WAIT_NS NS_PER_S

#define CAPABILITY_CHECK_NS (40 * NS_PER_MS) /* as its system calls would add to every tick */

enum {
    REQUEST_RUN,
    REQUEST_PAUSE,
    REQUEST_STOP,
    REQUEST_ACCEPTED, /* the thread is ending, so the request can no longer be changed */
};

static _Atomic(pausable_thread *) follower_of_all;

void pausable_thread_follow_all(pausable_thread *t)
{
    follower_of_all = t;
}

static void wake_followers(const pausable_thread *t)
{
    pausable_thread *other = follower_of_all;
    if (t->follower != NULL) {
        pausable_thread_wake(t->follower);
    }
    if (other != NULL && other != t) {
        pausable_thread_wake(other);
    }
}

/* The request is read after a step, so that work advances however often the application forks. */
static void run(void *argument)
{
    pausable_thread *t = argument;
    if (t->work->begin != NULL) {
        t->work->begin(t->owner);
    }
    capabilities privileges = capabilities_of_this_thread();
    uint32_t seen_at_check = 0;
    int64_t check_at_ns = 0;
    for (;;) {
        uint32_t seen = wakeup_count(&t->wake);
        int64_t now_ns = clock_monotonic_ns();
        if (seen != seen_at_check || now_ns >= check_at_ns) {
            if (capabilities_follow_main_thread(&privileges)) {
                wake_followers(t);
            }
            seen_at_check = seen;
            check_at_ns = now_ns + CAPABILITY_CHECK_NS;
        }
        int64_t due_ns = t->work->step(t->owner);
        t->steps++;
        int request = t->request;
        if (request != REQUEST_RUN &&
            atomic_compare_exchange_strong(&t->request, &request, REQUEST_ACCEPTED)) {
            if (t->work->end != NULL) {
                t->work->end(t->owner, request == REQUEST_STOP); /* which may free `t` */
            }
            return;
        }
        if (due_ns > clock_monotonic_ns()) {
            profiler_thread_note_idle(&t->thread, true);
            if (t->work->sleep_until == NULL || !t->work->sleep_until(t->owner, due_ns)) {
                wakeup_wait(&t->wake, seen, due_ns);
            }
            profiler_thread_note_idle(&t->thread, false);
        }
    }
}

/* False if the thread has already begun to end. */
static bool send_request(pausable_thread *t, int request)
{
    for (int old = t->request; old != REQUEST_ACCEPTED;) {
        if (atomic_compare_exchange_weak(&t->request, &old, request)) {
            pausable_thread_wake(t);
            return true;
        }
    }
    return false;
}

/* Does not wait once `max_timeouts` waits have timed out in the same step. */
static bool wait_for_end(pausable_thread *t, int max_timeouts)
{
    int timeouts = t->steps == t->stuck_step ? t->timeouts : 0;
    int64_t wait_ns = timeouts < max_timeouts ? MAX_WAIT_NS : 0;
    bool has_ended = profiler_thread_join(&t->thread, clock_monotonic_ns() + wait_ns);
    t->stuck_step = t->steps;
    t->timeouts = has_ended ? 0 : timeouts + (wait_ns > 0);
    return has_ended;
}

int pausable_thread_resume(pausable_thread *t)
{
    if (t->is_stopping || (t->thread.started && send_request(t, REQUEST_RUN))) {
        return 0;
    }
    /* Wait again even if the pause timed out, as the thread has accepted it and is about to end. */
    if (!wait_for_end(t, 2)) {
        return ETIMEDOUT;
    }
    t->request = REQUEST_RUN;
    return profiler_thread_start(&t->thread, t->work->thread_name, run, t);
}

void pausable_thread_pause(pausable_thread *t)
{
    if (!t->is_stopping) {
        send_request(t, REQUEST_PAUSE);
        wait_for_end(t, 1);
    }
}

void pausable_thread_stop(pausable_thread *t)
{
    t->is_stopping = true;
    send_request(t, REQUEST_STOP);
}

bool pausable_thread_join(pausable_thread *t, int64_t deadline_ns)
{
    bool has_ended = profiler_thread_join(&t->thread, deadline_ns);
    if (!has_ended) {
        pthread_detach(t->thread.handle);
    }
    return has_ended;
}
