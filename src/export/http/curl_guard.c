#include "export/http/curl_guard.h"

#include "os/clock.h"
#include "os/wakeup.h"

#define MAX_WAIT_NS NS_PER_S

static _Atomic unsigned threads_inside;
static _Atomic unsigned forks_in_progress;
static _Atomic unsigned threads_stuck; /* those inside when a wait last timed out */
static _Atomic bool is_exiting;
static wakeup changed;

void curl_guard_before_fork(void)
{
    forks_in_progress++;
    int64_t deadline_ns = clock_monotonic_ns() + MAX_WAIT_NS;
    unsigned count;
    WAKEUP_WAIT_UNTIL(&changed, (count = threads_inside) <= threads_stuck, deadline_ns);
    threads_stuck = count;
}

void curl_guard_in_parent(void)
{
    forks_in_progress--;
    wakeup_notify(&changed);
}

void curl_guard_in_child(void)
{
    threads_inside = 0;
    forks_in_progress = 0;
    threads_stuck = 0;
}

void curl_guard_at_exit(void)
{
    is_exiting = true;
    curl_guard_before_fork(); /* waits for the threads that are inside */
    curl_guard_in_parent();
}

bool curl_guard_enter(void)
{
    for (;;) {
        uint32_t seen = wakeup_count(&changed);
        if (is_exiting) {
            return false;
        }
        if (forks_in_progress > 0) {
            wakeup_wait(&changed, seen, INT64_MAX);
            continue;
        }
        threads_inside++;
        if (forks_in_progress == 0 && !is_exiting) {
            return true;
        }
        curl_guard_leave();
    }
}

void curl_guard_leave(void)
{
    if (--threads_inside == 0) {
        threads_stuck = 0;
    }
    if (forks_in_progress > 0) {
        wakeup_notify(&changed);
    }
}
