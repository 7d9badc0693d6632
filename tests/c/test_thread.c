#include "check.h"

#include "os/clock.h"
#include "os/thread.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define WORK_NS (20 * NS_PER_MS)

static profiler_thread worker;
static _Atomic bool has_worked;
static _Atomic bool may_end;
static _Atomic bool ends_at_next_reading;

/* Replaces the C library's, to have the worker end while the total is being added up. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    if (clock_id < 0 && atomic_exchange(&ends_at_next_reading, false)) { /* another thread's */
        may_end = true;
        CHECK(profiler_thread_join(&worker, clock_monotonic_ns() + (60 * NS_PER_S)));
    }
    return (int)syscall(SYS_clock_gettime, clock_id, tp);
}

static void work(void *unused)
{
    (void)unused;
    while (clock_own_cpu_ns() < WORK_NS) {
    }
    has_worked = true;
    while (!may_end) {
        clock_sleep_ns(NS_PER_MS);
    }
}

static void test_a_thread_that_ends_while_our_cpu_is_added_up_still_counts(void)
{
    CHECK_EQ(profiler_thread_start(&worker, "worker", work, NULL), 0);
    while (!has_worked) {
        clock_sleep_ns(NS_PER_MS);
    }
    ends_at_next_reading = true;
    CHECK(profiler_threads_cpu_ns() >= WORK_NS);
    CHECK(may_end);
}

int main(void)
{
    RUN(test_a_thread_that_ends_while_our_cpu_is_added_up_still_counts);
    return 0;
}
