#include "export/http/curl_guard.h"

#include "os/clock.h"
#include "os/thread.h"

#include <stdlib.h>

#define PATIENCE_NS NS_PER_S

static _Atomic unsigned inside;
static _Atomic unsigned holds;
static _Atomic unsigned stuck; /* of those inside, how many were waited for in vain */
static _Atomic bool is_exiting;
static wakeup changed;

static void hold(void)
{
    holds++;
    int64_t deadline_ns = clock_monotonic_ns() + PATIENCE_NS;
    for (;;) {
        uint32_t rings = wakeup_count(&changed);
        unsigned count = inside;
        if (count <= stuck || clock_monotonic_ns() >= deadline_ns) {
            stuck = count;
            return;
        }
        wakeup_wait(&changed, rings, deadline_ns);
    }
}

static void release(void)
{
    holds--;
    wakeup_notify(&changed);
}

static void reset_in_child(void)
{
    inside = 0;
    holds = 0;
    stuck = 0;
}

static void close_for_good(void)
{
    is_exiting = true;
    hold();
    release();
}

void curl_guard_install(void)
{
    pthread_atfork(hold, release, reset_in_child);
    (void)atexit(close_for_good);
}

bool curl_guard_enter(void)
{
    for (;;) {
        uint32_t rings = wakeup_count(&changed);
        if (is_exiting) {
            return false;
        }
        if (holds > 0) {
            wakeup_wait(&changed, rings, INT64_MAX);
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
