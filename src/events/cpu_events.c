#include "events/cpu_events.h"

#include "base/log.h"
#include "base/private_heap.h"
#include "os/clock.h"
#include "os/sandbox.h"

#include <math.h>

#define RECHECK_EVERY_NS (250 * NS_PER_MS)
#define HANDLERS_SHARE_OF_BUDGET 0.2
#define STOP_TIMEOUT_NS (500 * NS_PER_MS)

struct cpu_events {
    cpu_timer_group timers;
    event_queue *queue;
    timer_obstacle obstacle;
    int64_t checked_at_ns;
    int64_t wanted_ns;
    double budget;
    int64_t paced_at_ns;
    int64_t handlers_then_ns;
};

const char *timer_obstacle_text(timer_obstacle obstacle)
{
    static const char *const texts[] = {
        [OBSTACLE_NONE] = "",
        [OBSTACLE_KERNEL] = "this kernel could let a CPU timer interrupt a system call",
        [OBSTACLE_SANDBOX] = "a sandbox refuses the calls that CPU timers need",
        [OBSTACLE_HANDLER] = "other code handles or ignores SIGURG",
        [OBSTACLE_PROFILER] = "another profiler has a CPU timer",
        [OBSTACLE_BLOCKED] = "the main thread blocks SIGURG, or waits for signals or io_uring",
    };
    return texts[obstacle];
}

void cpu_events_report(timer_obstacle obstacle)
{
    static atomic_flag has_reported = ATOMIC_FLAG_INIT;
    if (obstacle >= OBSTACLE_HANDLER && !atomic_flag_test_and_set(&has_reported)) {
        log_message(LOG_WARNING, NULL, "CPU is sampled without timers, and so less exactly: %s",
                    timer_obstacle_text(obstacle));
    }
}

/* A handler must not open /proc/self/mem, nor make a call that has not been tried. */
static bool sandbox_allows_timers(const safe_reader *reader)
{
    return reader->method < READ_BY_PROC_MEM && reader->filters >= 0 &&
           (reader->safe_calls & CALLS_FOR_TIMERS) == CALLS_FOR_TIMERS;
}

static timer_obstacle acquire_signal(const safe_reader *model)
{
    return sandbox_allows_timers(model) ? cpu_signal_acquire() : OBSTACLE_SANDBOX;
}

static bool is_lasting(timer_obstacle obstacle)
{
    return obstacle == OBSTACLE_KERNEL || obstacle == OBSTACLE_SANDBOX;
}

timer_obstacle cpu_events_find_obstacle(const safe_reader *model)
{
    timer_obstacle obstacle = acquire_signal(model);
    if (!is_lasting(obstacle)) {
        cpu_signal_release();
    }
    return obstacle;
}

/* Runs in the signal handler, on the application's thread. */
static bool push_sample(cpu_timer_group *timers, const timed_thread *thread, int64_t weight_ns)
{
    event sampled = {.kind = EVENT_CPU,
                     .weight = (double)weight_ns,
                     .cpu = {.thread = thread->state, .thread_id = thread->id, .tid = thread->tid}};
    return event_queue_push_interrupted(((cpu_events *)timers)->queue, sampled);
}

cpu_events *cpu_events_start(event_queue *queue, const safe_reader *model, int64_t period_ns,
                             double budget)
{
    cpu_events *events = private_malloc(sizeof *events);
    timer_obstacle obstacle = events != NULL ? acquire_signal(model) : OBSTACLE_SANDBOX;
    if (is_lasting(obstacle)) {
        private_free(events);
        return NULL;
    }
    cpu_events_report(obstacle);
    int64_t wanted_ns = period_ns > kernel_tick_ns() ? period_ns : kernel_tick_ns();
    int64_t now_ns = clock_monotonic_ns();
    *events = (cpu_events){
        .timers = {.on_signal = push_sample, .filters = model->filters, .interval_ns = wanted_ns},
        .queue = queue,
        .obstacle = obstacle,
        .checked_at_ns = now_ns,
        .wanted_ns = wanted_ns,
        .budget = budget,
        .paced_at_ns = now_ns,
    };
    return events;
}

bool cpu_events_stop(cpu_events *events)
{
    if (events == NULL) {
        return true;
    }
    cpu_signal_release();
    bool is_unused =
        cpu_timers_wait_for_handlers(&events->timers, clock_monotonic_ns() + STOP_TIMEOUT_NS);
    if (is_unused) {
        private_free(events);
    }
    return is_unused;
}

static void recheck_signal(cpu_events *events, int64_t now_ns)
{
    events->checked_at_ns = now_ns;
    events->obstacle = cpu_signal_recheck();
    cpu_events_report(events->obstacle);
}

/* Ticks slow down when sampling is over its budget. Timers follow only as far as they are to blame:
 * with hundreds of threads, ticks are what costs. */
static void pace(cpu_events *events, int64_t now_ns, int64_t period_ns)
{
    int64_t handlers_ns = events->timers.handlers_ns;
    double used =
        (double)(handlers_ns - events->handlers_then_ns) / (double)(now_ns - events->paced_at_ns);
    double factor = fmax(used / (HANDLERS_SHARE_OF_BUDGET * events->budget), 0.5);
    double interval_ns = fmin((double)events->timers.interval_ns * factor, (double)period_ns);
    events->timers.interval_ns = (int64_t)fmax(interval_ns, (double)events->wanted_ns);
    events->paced_at_ns = now_ns;
    events->handlers_then_ns = handlers_ns;
}

void cpu_events_update(cpu_events *events, const safe_reader *reader, int64_t now_ns,
                       int64_t period_ns)
{
    if (events == NULL) {
        return;
    }
    if (events->budget > 0 && now_ns - events->paced_at_ns >= RECHECK_EVERY_NS) {
        pace(events, now_ns, period_ns);
    }
    if (!sandbox_allows_timers(reader) || reader->filters != events->timers.filters) {
        events->obstacle = OBSTACLE_SANDBOX;
    } else if (now_ns - events->checked_at_ns >= RECHECK_EVERY_NS) {
        recheck_signal(events, now_ns);
    }
}

int64_t cpu_events_handlers_ns(const cpu_events *events)
{
    return events != NULL ? events->timers.handlers_ns : 0;
}

bool cpu_events_allow_timers(const cpu_events *events)
{
    return events != NULL && events->obstacle == OBSTACLE_NONE;
}

int64_t cpu_events_interval_ns(const cpu_events *events)
{
    return events->timers.interval_ns;
}

timer_start_result cpu_events_start_timer(cpu_events *events, timed_thread thread, int64_t now_ns,
                                          cpu_timer **out)
{
    /* The thread's last timer may have lapsed because C code has taken the signal. */
    if (cpu_events_allow_timers(events) && events->checked_at_ns != now_ns) {
        recheck_signal(events, now_ns);
    }
    return cpu_events_allow_timers(events) ? cpu_timer_start(&events->timers, thread, out)
                                           : TIMER_UNAVAILABLE;
}
