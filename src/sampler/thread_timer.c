#include "sampler/thread_timer.h"

#include "os/clock.h"
#include "os/self.h"

#include <math.h>

enum {
    TICKS_OF_YOUTH = 3, /* most threads that end sooner would not repay a timer's cost */
    SILENT_INTERVALS = 4,
    KERNEL_TICKS_TO_JUDGE = 64,
};

#define LEAST_CPU_NS (500 * NS_PER_US)

/* A recording can tick faster than the kernel. Then ticks give the better picture of a short run,
 * as their number outweighs their bias. */
#define CPU_LEFT_TO_FAST_TICKS_NS (250 * NS_PER_MS)

#define JUDGED_OVER_NS (10 * NS_PER_S)
#define FIRST_PAUSE_NS (100 * NS_PER_MS)
#define PAUSE_NS NS_PER_S
#define PAUSE_IF_UNFAIR_NS (60 * NS_PER_S)

void thread_timer_note_birth(thread_timer *t, const tick_state *tick)
{
    t->first_tick = tick->now.tick + TICKS_OF_YOUTH;
}

void thread_timer_free(thread_timer *t)
{
    cpu_timer_free(t->timer);
    t->timer = NULL;
}

static bool start(thread_timer *t, cpu_events *events, timed_thread thread, const tick_state *tick)
{
    int64_t least_ns =
        tick->period_ns < kernel_tick_ns() ? CPU_LEFT_TO_FAST_TICKS_NS : LEAST_CPU_NS;
    if (t->used_ns < least_ns || tick->now.tick < t->first_tick ||
        tick->now.ns < t->not_before_ns) {
        return false;
    }
    timer_start_result result = cpu_events_start_timer(events, thread, tick->now.ns, &t->timer);
    bool is_blocked = result == TIMER_SIGNAL_BLOCKED;
    /* Libraries block signals for a moment, or in their own threads. A program that waits for one
     * blocks it for good, and in every thread. */
    if (is_blocked && t->was_blocked && thread_is_main(thread.tid)) {
        cpu_events_report(OBSTACLE_BLOCKED);
    }
    if (result != TIMER_STARTED) {
        t->not_before_ns =
            tick->now.ns + (is_blocked && !t->was_blocked ? FIRST_PAUSE_NS : PAUSE_NS);
    }
    t->was_blocked = is_blocked;
    t->silent_ns = t->timed_ns = t->sampled_ns = 0;
    return result == TIMER_STARTED;
}

/* The kernel's ticks are evenly spaced. A thread that wakes in step with them is found running too
 * seldom or too often, and then its samples do not add up to its clock. */
static bool is_sampled_unfairly(const thread_timer *t)
{
    double tick_ns = (double)kernel_tick_ns();
    double timed_ns = (double)t->timed_ns;
    return timed_ns >= KERNEL_TICKS_TO_JUDGE * tick_ns &&
           fabs((double)t->sampled_ns - timed_ns) > (timed_ns / 8) + (4 * sqrt(timed_ns * tick_ns));
}

/* Frees a timer that no longer serves. Returns the CPU that it has left unsampled. */
static int64_t review(thread_timer *t, const cpu_events *events, const tick_state *tick,
                      bool is_busy)
{
    int64_t overdue_ns = 0;
    if (t->silent_ns >= SILENT_INTERVALS * cpu_events_interval_ns(events)) {
        overdue_ns = cpu_timer_overdue_ns(t->timer);
    }
    if (overdue_ns > 0 || cpu_timer_is_stopped(t->timer) || !cpu_events_allow_timers(events)) {
        thread_timer_free(t);
    } else if (is_busy || t->timed_ns > JUDGED_OVER_NS) {
        t->timed_ns = t->sampled_ns = 0;
    } else if (is_sampled_unfairly(t)) {
        thread_timer_free(t);
        t->not_before_ns = tick->now.ns + PAUSE_IF_UNFAIR_NS;
    }
    return overdue_ns;
}

int64_t thread_timer_update(thread_timer *t, cpu_events *events, timed_thread thread,
                            const tick_state *tick, int64_t gained_ns, bool is_busy)
{
    t->used_ns += gained_ns;
    if (t->timer != NULL) {
        t->silent_ns += gained_ns;
        t->timed_ns += gained_ns;
        int64_t overdue_ns = review(t, events, tick, is_busy);
        if (t->timer == NULL) {
            start(t, events, thread, tick);
        }
        return overdue_ns;
    }
    /* A tick that came late stands for the whole delay only if the thread ran all that time. */
    int64_t elapsed_ns = tick->now.ns - tick->previous.ns;
    int64_t most_ns = gained_ns > 2 * tick->period_ns ? gained_ns : 2 * tick->period_ns;
    int64_t weight_ns = elapsed_ns < most_ns ? elapsed_ns : most_ns;
    /* A sighting stands for the time on both sides of it, and the timer takes over from here. */
    return cpu_events_allow_timers(events) && start(t, events, thread, tick) ? weight_ns / 2
                                                                             : weight_ns;
}

void thread_timer_note_signal(thread_timer *t, int64_t weight_ns)
{
    t->silent_ns = 0;
    t->sampled_ns += weight_ns;
}

bool thread_timer_is_current(const thread_timer *t, int64_t interval_ns)
{
    return t->timer != NULL && t->silent_ns < SILENT_INTERVALS * interval_ns;
}

void thread_timer_sweep(thread_timer *t)
{
    if (t->timer != NULL && t->used_ns - t->used_at_sweep_ns < LEAST_CPU_NS) {
        thread_timer_free(t);
        t->used_ns = 0;
    }
    t->used_at_sweep_ns = t->used_ns;
}
