#include "sampler/thread_timer.h"

#include "os/clock.h"
#include "os/sched.h"
#include "os/self.h"

#include <math.h>
#include <stdlib.h>

enum {
    TICKS_OF_YOUTH = 3, /* most threads that end sooner would not repay a timer's cost */
    SILENT_INTERVALS = 4,
    KERNEL_TICKS_TO_JUDGE = 64,
    LEAST_PERIODS_TO_CALIBRATE = 8,
    MOST_PERIODS_TO_CALIBRATE = 128,
    MOST_PERIODS_UNCONFIRMED = 8,
    SIGHTINGS_TRUSTED = 4, /* at one tick */
};

#define WAKING_NS (10 * NS_PER_US) /* from getting the core to the start of a tick */
#define LEAST_CPU_NS (500 * NS_PER_US)

/* A recording can tick faster than the kernel. Then ticks give the better picture of a short run,
 * as their number outweighs their bias. */
#define CPU_LEFT_TO_FAST_TICKS_NS (250 * NS_PER_MS)

#define JUDGED_OVER_NS (10 * NS_PER_S)
#define CPU_WORTH_A_MESSAGE_NS (250 * NS_PER_MS)
#define FIRST_PAUSE_NS (25 * NS_PER_MS)
#define LONGEST_PAUSE_NS (60 * NS_PER_S)

void thread_timer_note_birth(thread_timer *t, const tick_state *tick)
{
    t->first_tick = tick->now.tick + TICKS_OF_YOUTH;
}

void thread_timer_free(thread_timer *t)
{
    if (t->timer != NULL) {
        cpu_timer_free(t->timer);
        t->timer = NULL;
        t->clocked_ns = t->sampled_ns = 0;
    }
}

void thread_timer_forbid(thread_timer *t)
{
    thread_timer_free(t);
    t->first_tick = INT64_MAX;
    t->is_unwelcome = true;
}

static bool start(thread_timer *t, cpu_events *events, timed_thread thread, const tick_state *tick)
{
    int64_t least_ns =
        tick->period_ns < kernel_tick_ns() ? CPU_LEFT_TO_FAST_TICKS_NS : LEAST_CPU_NS;
    if (!cpu_events_allow_timers(events) || t->used_ns < least_ns ||
        tick->now.tick < t->first_tick || tick->now.ns < t->not_before_ns) {
        return false;
    }
    timer_start_result result = cpu_events_start_timer(events, thread, tick->now.ns, &t->timer);
    /* Even a timer that starts may lapse, and each of those can cost the application a signal. */
    t->pause_ns = t->pause_ns == 0 ? FIRST_PAUSE_NS : 2 * t->pause_ns;
    t->pause_ns = t->pause_ns < LONGEST_PAUSE_NS ? t->pause_ns : LONGEST_PAUSE_NS;
    t->not_before_ns = tick->now.ns + t->pause_ns;
    t->is_unwelcome = result == TIMER_SIGNAL_BLOCKED;
    if (result == TIMER_COULD_INTERRUPT) {
        thread_timer_forbid(t);
    } else if (result == TIMER_STARTED) {
        t->silent_ns = t->clocked_ns = t->sampled_ns = t->offered_ns = t->unwelcome_ns = 0;
    }
    return result == TIMER_STARTED;
}

/* The kernel's ticks are evenly spaced. A thread that wakes in step with them is found running too
 * seldom or too often, and then its samples do not add up to its clock. */
static bool is_sampled_unfairly(const thread_timer *t)
{
    double tick_ns = (double)kernel_tick_ns();
    double clocked_ns = (double)t->clocked_ns;
    return clocked_ns >= KERNEL_TICKS_TO_JUDGE * tick_ns &&
           fabs((double)t->sampled_ns - clocked_ns) >
               (clocked_ns / 8) + (4 * sqrt(clocked_ns * tick_ns));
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
    } else if (is_busy || t->clocked_ns > JUDGED_OVER_NS) {
        t->clocked_ns = t->sampled_ns = 0;
    } else if (is_sampled_unfairly(t)) {
        thread_timer_free(t);
        t->not_before_ns = tick->now.ns + LONGEST_PAUSE_NS;
    }
    return overdue_ns;
}

/* Libraries block signals for a moment, or in their own threads. A program that waits for one
 * blocks it for good, and in every thread. */
static void count_unwelcome_cpu(thread_timer *t, const cpu_events *events, int32_t tid,
                                int64_t gained_ns)
{
    if (t->is_unwelcome && t->unwelcome_ns < CPU_WORTH_A_MESSAGE_NS &&
        cpu_events_allow_timers(events)) {
        t->unwelcome_ns += gained_ns;
        if (t->unwelcome_ns >= CPU_WORTH_A_MESSAGE_NS && thread_is_main(tid)) {
            cpu_events_report(OBSTACLE_BLOCKED);
        }
    }
}

static bool is_calibrated(const thread_timer *t, const tick_state *tick)
{
    return t->sampled_ns >= LEAST_PERIODS_TO_CALIBRATE * tick->period_ns;
}

static bool is_late(const tick_state *tick)
{
    return tick->now.ns - tick->previous.ns > 2 * tick->period_ns;
}

/* A tick cannot cheaply tell a thread that it has preempted from one that was waiting for a core.
 * So on a busy machine sightings are scaled down, or they would outweigh the samples of timers. */
static int64_t weigh_sighting(thread_timer *t, const tick_state *tick, int64_t gained_ns)
{
    /* A tick that came late stands for the whole delay only if the thread ran all that time. */
    int64_t elapsed_ns = tick->now.ns - tick->previous.ns;
    int64_t most_ns = gained_ns > 2 * tick->period_ns ? gained_ns : 2 * tick->period_ns;
    t->offered_ns = elapsed_ns < most_ns ? elapsed_ns : most_ns;
    double scale = is_calibrated(t, tick) ? (double)t->clocked_ns / (double)t->sampled_ns
                   : is_late(tick)        ? (double)gained_ns / (double)t->offered_ns
                                          : 1;
    if (t->sampled_ns > MOST_PERIODS_TO_CALIBRATE * tick->period_ns) {
        t->clocked_ns /= 2;
        t->sampled_ns /= 2;
    }
    t->clocked_ns += gained_ns;
    t->unconfirmed_ns += gained_ns;
    return (int64_t)ceil(fmin(scale, 1) * (double)t->offered_ns);
}

int64_t thread_timer_update(thread_timer *t, cpu_events *events, timed_thread thread,
                            const tick_state *tick, int64_t gained_ns, bool is_busy)
{
    int64_t weight_ns;
    if (t->timer != NULL) {
        t->silent_ns += gained_ns;
        t->clocked_ns += gained_ns;
        weight_ns = review(t, events, tick, is_busy);
        if (t->timer == NULL) {
            start(t, events, thread, tick);
        }
    } else {
        count_unwelcome_cpu(t, events, thread.tid, gained_ns);
        weight_ns = weigh_sighting(t, tick, gained_ns);
        /* A sighting stands for the time on both sides of it, and a timer takes over from here. */
        weight_ns /= start(t, events, thread, tick) ? 2 : 1;
    }
    /* Only now, so that a tick sees what the thread waits in before it has a timer. */
    t->used_ns += gained_ns;
    return weight_ns;
}

/* Long work waits for a core more than short work does, which scaling does not mend. So a thread
 * that is seen too often counts only when the kernel confirms that it had a core. So does one of
 * many that are seen at once, as when an event wakes them all. */
int64_t thread_timer_take_sighting(thread_timer *t, tick_state *tick, int32_t tid, int64_t clock_ns,
                                   int64_t weight_ns)
{
    bool is_seen_too_often =
        is_calibrated(t, tick) && t->sampled_ns > t->clocked_ns + (t->clocked_ns / 8);
    t->sampled_ns += t->offered_ns;
    tick->sightings++;
    /* A CPU quota holds back the thread and the tick together, so the kernel can confirm nothing.
     */
    if (t->timer != NULL ||
        ((!is_seen_too_often || is_late(tick)) && tick->sightings <= SIGHTINGS_TRUSTED)) {
        t->unconfirmed_ns = 0;
        return weight_ns;
    }
    int64_t now_ns;
    int64_t waited_ns = 0;
    bool is_running = clock_thread_cpu_ns(tid, &now_ns) && now_ns != clock_ns;
    if (!is_running && !sched_time_off_core(tid, &waited_ns)) {
        return weight_ns;
    }
    if (llabs(waited_ns) <= tick_clock_ns(tick) - tick->now.ns + WAKING_NS) {
        t->unconfirmed_ns = 0;
        return t->offered_ns;
    }
    /* A quota with a short period makes no tick late, yet every tick comes as the process resumes.
     */
    return t->unconfirmed_ns > MOST_PERIODS_UNCONFIRMED * tick->period_ns ? weight_ns : 0;
}

void thread_timer_note_signal(thread_timer *t, int64_t weight_ns)
{
    if (t->timer != NULL) {
        t->pause_ns = t->not_before_ns = t->silent_ns = 0;
        t->sampled_ns += weight_ns;
    }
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
