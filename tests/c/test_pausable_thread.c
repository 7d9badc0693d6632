#include "check.h"

#include "base/pausable_thread.h"
#include "os/clock.h"

#include <errno.h>

#define LONG_NS (60 * NS_PER_S) /* only a hang reaches it */

/* Counts its calls. It never asks for another step, so each step has a cause in the test. */
typedef struct {
    pausable_thread thread;
    wakeup changed;
    _Atomic int begins, steps, pauses, stops;
    _Atomic int steps_allowed, ends_allowed; /* a call beyond these waits */
    int handed_over; /* not atomic: TSan checks that each thread is ordered after the last */
} worker;

static void wait_for(worker *w, const _Atomic int *count, int least)
{
    int64_t deadline_ns = clock_monotonic_ns() + LONG_NS;
    for (;;) {
        uint32_t seen = wakeup_count(&w->changed);
        if (*count >= least) {
            return;
        }
        CHECK(clock_monotonic_ns() < deadline_ns);
        wakeup_wait(&w->changed, seen, deadline_ns);
    }
}

static int add(worker *w, _Atomic int *count, int amount)
{
    int sum = (*count += amount);
    wakeup_notify(&w->changed);
    return sum;
}

enum {
    MANY = 1000
};

static void begin(void *owner)
{
    worker *w = owner;
    w->handed_over++;
    add(w, &w->begins, 1);
}

static int64_t step(void *owner)
{
    worker *w = owner;
    wait_for(w, &w->steps_allowed, add(w, &w->steps, 1));
    return INT64_MAX;
}

static void end(void *owner, bool is_stop)
{
    worker *w = owner;
    wait_for(w, &w->ends_allowed, add(w, is_stop ? &w->stops : &w->pauses, 1));
    w->handed_over++;
}

/* Returns once the first step has begun. */
static void start(worker *w, int steps_allowed, int ends_allowed)
{
    static const pausable_work work = {
        .thread_name = "test-worker", .begin = begin, .step = step, .end = end};
    *w = (worker){.thread = {.work = &work, .owner = w},
                  .steps_allowed = steps_allowed,
                  .ends_allowed = ends_allowed};
    CHECK_EQ(pausable_thread_resume(&w->thread), 0);
    wait_for(w, &w->steps, 1);
}

static void stop_and_join(worker *w)
{
    pausable_thread_stop(&w->thread);
    CHECK(pausable_thread_join(&w->thread, clock_monotonic_ns() + LONG_NS));
}

/* This definition takes the place of the C library's, so that no test has to sit out a timeout, or
 * fails because the machine is busy. While `times_out` is set, a join fails at once. */
static bool times_out;
static int waits; /* the joins that timed out, and whose deadline lay ahead */

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int pthread_timedjoin_np(pthread_t thread, void **result, const struct timespec *until)
{
    if (!times_out) {
        return pthread_join(thread, result);
    }
    waits += (until->tv_sec * NS_PER_S) + until->tv_nsec > clock_unix_ns();
    return ETIMEDOUT;
}

static void test_a_wake_causes_a_step_and_a_stop_ends_the_work(void)
{
    worker w;
    start(&w, MANY, MANY);
    pausable_thread_wake(&w.thread);
    wait_for(&w, &w.steps, 2);
    CHECK_EQ(pausable_thread_resume(&w.thread), 0); /* starts no second thread */
    stop_and_join(&w);
    CHECK_EQ(w.begins, 1);
    CHECK_EQ(w.pauses, 0);
    CHECK_EQ(w.stops, 1);
}

static void test_a_pause_ends_the_thread_and_each_new_one_takes_a_step(void)
{
    worker w;
    start(&w, MANY, MANY);
    for (int round = 1; round <= 20; round++) {
        pausable_thread_pause(&w.thread);
        CHECK(!w.thread.thread.started);
        CHECK_EQ(w.pauses, round);
        CHECK_EQ(w.handed_over, 2 * round);
        CHECK(w.steps >= round);
        CHECK_EQ(pausable_thread_resume(&w.thread), 0);
    }
    stop_and_join(&w);
    CHECK_EQ(w.begins, 21);
    CHECK_EQ(w.stops, 1);
}

static void test_a_stop_while_paused_is_final_and_calls_nothing(void)
{
    worker w;
    start(&w, MANY, MANY);
    pausable_thread_pause(&w.thread);
    pausable_thread_stop(&w.thread);
    CHECK_EQ(pausable_thread_resume(&w.thread), 0);
    CHECK(pausable_thread_join(&w.thread, clock_monotonic_ns() + LONG_NS));
    CHECK_EQ(w.begins, 1);
    CHECK_EQ(w.pauses, 1);
    CHECK_EQ(w.stops, 0);
}

static void test_a_fork_does_not_undo_a_stop(void)
{
    worker w;
    start(&w, 0, MANY);
    pausable_thread_stop(&w.thread);
    times_out = true;
    pausable_thread_pause(&w.thread);
    CHECK_EQ(pausable_thread_resume(&w.thread), 0);
    times_out = false;
    add(&w, &w.steps_allowed, MANY);
    wait_for(&w, &w.stops, 1);
    CHECK(pausable_thread_join(&w.thread, clock_monotonic_ns() + LONG_NS));
    CHECK_EQ(w.pauses, 0);
}

static void test_each_stuck_step_is_waited_for_only_once(void)
{
    worker w;
    start(&w, 0, MANY);
    times_out = true;
    waits = 0;
    for (int stuck = 1; stuck <= 2; stuck++) {
        for (int forks = 0; forks < 3; forks++) {
            pausable_thread_pause(&w.thread);
            CHECK_EQ(pausable_thread_resume(&w.thread), 0);
            CHECK_EQ(waits, stuck);
        }
        add(&w, &w.steps_allowed, 1);
        wait_for(&w, &w.steps, stuck + 1);
    }
    times_out = false;
    add(&w, &w.steps_allowed, MANY);
    stop_and_join(&w);
    CHECK_EQ(w.begins, 1); /* each resume withdrew the request to pause */
    CHECK_EQ(w.pauses, 0);
}

static void test_a_resume_fails_while_the_last_thread_is_still_ending(void)
{
    worker w;
    start(&w, MANY, 0);
    times_out = true;
    pausable_thread_pause(&w.thread);
    wait_for(&w, &w.pauses, 1);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(pausable_thread_resume(&w.thread), ETIMEDOUT);
    }
    waits = 0;
    CHECK_EQ(pausable_thread_resume(&w.thread), ETIMEDOUT);
    CHECK_EQ(waits, 0);
    CHECK_EQ(w.begins, 1);

    times_out = false;
    add(&w, &w.ends_allowed, MANY);
    CHECK_EQ(pausable_thread_resume(&w.thread), 0);
    stop_and_join(&w);
    CHECK_EQ(w.begins, 2);
    CHECK_EQ(w.stops, 1);
}

static void test_a_join_gives_up_on_a_stuck_thread_which_still_ends(void)
{
    static worker w; /* the detached thread outlives this function */
    start(&w, 0, MANY);
    pausable_thread_stop(&w.thread);
    times_out = true;
    CHECK(!pausable_thread_join(&w.thread, clock_monotonic_ns()));
    times_out = false;
    add(&w, &w.steps_allowed, MANY);
    wait_for(&w, &w.stops, 1);
}

int main(void)
{
    RUN(test_a_wake_causes_a_step_and_a_stop_ends_the_work);
    RUN(test_a_pause_ends_the_thread_and_each_new_one_takes_a_step);
    RUN(test_a_stop_while_paused_is_final_and_calls_nothing);
    RUN(test_a_fork_does_not_undo_a_stop);
    RUN(test_each_stuck_step_is_waited_for_only_once);
    RUN(test_a_resume_fails_while_the_last_thread_is_still_ending);
    RUN(test_a_join_gives_up_on_a_stuck_thread_which_still_ends);
    return 0;
}
