#include "export/http/curl_guard.h"

#include "os/clock.h"
#include "os/wakeup.h"

#define MAX_WAIT_NS NS_PER_S

static _Atomic unsigned inside;
static _Atomic unsigned holds;
static _Atomic unsigned stuck; /* of those inside, how many were waited for in vain */
static _Atomic bool is_exiting;
static wakeup changed;

void curl_guard_before_fork(void)
{
    holds++;
    int64_t deadline_ns = clock_monotonic_ns() + MAX_WAIT_NS;
    for (;;) {
        uint32_t seen = wakeup_count(&changed);
        unsigned count = inside;
        if (count <= stuck || clock_monotonic_ns() >= deadline_ns) {
            stuck = count;
            return;
        }
        wakeup_wait(&changed, seen, deadline_ns);
    }
}

void curl_guard_in_parent(void)
{
    holds--;
    wakeup_notify(&changed);
}

void curl_guard_in_child(void)
{
    inside = 0;
    holds = 0;
    stuck = 0;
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
        if (holds > 0) {
            wakeup_wait(&changed, seen, INT64_MAX);
            continue;
        }
        inside++;
        if (holds == 0 && !is_exiting) {
            return true;
        }
        curl_guard_leave();
    }
}

void curl_guard_leave(void)
{
    if (--inside == 0) {
        stuck = 0;
    }
    if (holds > 0) {
        wakeup_notify(&changed);
    }
}
