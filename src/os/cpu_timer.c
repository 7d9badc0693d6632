#include "os/cpu_timer.h"

#include "os/clock.h"
#include "os/handler_stack.h"
#include "os/sandbox.h"
#include "os/sched.h"
#include "os/self.h"
#include "os/thread_locals.h"
#include "os/thread_status.h"

#include <errno.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    MAX_TIMERS = 1024,
    SHARE_OF_USERS_LIMIT = 16,
    INTERVAL_PER_COST = 25,
    OVERDUE_TICKS = 3,
};

#define LONGEST_HANDLER_NS (250 * NS_PER_MS) /* or else another handler has jumped out of it */

/* A place in the table is free when it has none of these. */
enum {
    OWNED = 1,
    RUNNING = 2, /* whoever clears this deletes the kernel's timer */
    IN_HANDLER = 4,
};

struct cpu_timer {
    _Atomic unsigned state;
    _Atomic int id; /* the kernel's, which it does not reuse */
    _Atomic int32_t tid;
    _Atomic int filters;
    _Atomic bool had_no_new_privileges;
    _Atomic(cpu_timer_group *) group;
    timed_thread thread;

    /* The handler's, once it has started. */
    _Atomic int64_t due_ns; /* on the thread's tick clock */
    int64_t weight_ns;      /* of the signal that is due */
    int64_t cost_ns;
    uint64_t random;
};

static cpu_timer timers[MAX_TIMERS];
static _Atomic bool are_allowed;
static _Atomic size_t places_used; /* ever */

/* As in clock_thread_cpu_ns(), but for user and system time as the kernel's ticks count them. */
static clockid_t tick_clock_of(int32_t tid)
{
    return (clockid_t)((~(uint32_t)tid << 3) | 4);
}

static bool read_tick_clock(int32_t tid, int64_t *out)
{
    struct timespec now = {0};
    bool is_read = clock_gettime(tick_clock_of(tid), &now) == 0;
    *out = (now.tv_sec * NS_PER_S) + now.tv_nsec;
    return is_read;
}

int64_t kernel_tick_ns(void)
{
    static _Atomic int64_t known_ns;
    struct timespec resolution;
    if (known_ns == 0 && clock_getres(CLOCK_MONOTONIC_COARSE, &resolution) == 0) {
        known_ns = resolution.tv_nsec;
    }
    return known_ns;
}

static int64_t random_below(cpu_timer *t, int64_t limit)
{
    t->random = (t->random * 6364136223846793005ULL) + 1442695040888963407ULL;
    return (int64_t)((t->random >> 16) % (uint64_t)limit);
}

/* Relative, as the kernel would send the signal at once for a time that has just passed. From
 * another thread, that could interrupt a system call. */
static bool set_timer(const cpu_timer *t, int64_t delay_ns)
{
    struct itimerspec once = {.it_value = timespec_of(delay_ns)};
    return syscall(SYS_timer_settime, t->id, 0, &once, NULL) == 0;
}

/* Moves the timer's next signal beyond `now_ns`, and returns the weight of those that it passed. A
 * long system call holds back several. Gaps are random, so as not to keep step with the program. */
static int64_t advance(cpu_timer *t, int64_t now_ns)
{
    int64_t least_ns = INTERVAL_PER_COST * t->cost_ns;
    int64_t mean_ns = t->group->interval_ns;
    mean_ns = mean_ns > least_ns ? mean_ns : least_ns;
    int64_t tick_ns = kernel_tick_ns();
    int64_t skipped_ns = now_ns > t->due_ns ? (now_ns - t->due_ns) / mean_ns * mean_ns : 0;
    int64_t weight_ns = t->weight_ns + skipped_ns;
    int64_t due_ns = t->due_ns + skipped_ns;
    for (;;) {
        due_ns += tick_ns + random_below(t, (2 * (mean_ns - tick_ns)) + 1);
        if (due_ns > now_ns) {
            break;
        }
        weight_ns += mean_ns;
    }
    t->due_ns = due_ns;
    t->weight_ns = mean_ns;
    return weight_ns;
}

static void take_sample(void *argument)
{
    cpu_timer *t = argument;
    cpu_timer_group *group = t->group;
    int64_t start_ns = clock_monotonic_ns();
    int64_t now_ns;
    if (sandbox_has_new_filter(t->filters, t->had_no_new_privileges) ||
        !read_tick_clock(t->tid, &now_ns)) {
        return;
    }
    int64_t weight_ns = advance(t, now_ns);
    if (group->on_signal(group, &t->thread, weight_ns)) {
        set_timer(t, t->due_ns - now_ns);
    }

    /* A cost that has leapt is more likely the loss of the core. */
    int64_t elapsed_ns = clock_monotonic_ns() - start_ns;
    int64_t most_ns = (2 * t->cost_ns) + (200 * NS_PER_US);
    t->cost_ns = elapsed_ns < most_ns ? elapsed_ns : most_ns;
    group->handlers_ns += t->cost_ns;
}

/* NULL unless the signal is from a timer of ours that is still running. */
static cpu_timer *enter_handler(const siginfo_t *info)
{
    uintptr_t offset = (uintptr_t)info->si_value.sival_ptr - (uintptr_t)timers;
    if (info->si_code != SI_TIMER || offset >= sizeof timers) {
        return NULL;
    }
    cpu_timer *t = &timers[offset / sizeof *timers];
    unsigned running = OWNED | RUNNING;
    if (t->id != info->si_timerid ||
        !atomic_compare_exchange_strong(&t->state, &running, running | IN_HANDLER)) {
        return NULL;
    }
    if (t->id != info->si_timerid) { /* its place has just gone to another */
        t->state &= ~(unsigned)IN_HANDLER;
        return NULL;
    }
    return t;
}

void cpu_timers_handle(int number, siginfo_t *info, void *context)
{
    const ucontext_t *interrupted = context;
    cpu_timer *t = info != NULL && interrupted != NULL ? enter_handler(info) : NULL;
    if (t == NULL) {
        return;
    }
    /* If we left the alternate stack, the kernel would put the next handler over this one. */
    bool is_on_alternate_stack =
        (uintptr_t)context - (uintptr_t)interrupted->uc_stack.ss_sp < interrupted->uc_stack.ss_size;
    /* The thread blocks the signal, but has let it in for one call, such as ppoll(). */
    bool is_blocked = sigismember(&interrupted->uc_sigmask, number) == 1;
    if (!is_on_alternate_stack && !is_blocked) {
        int saved_errno = errno;
        handler_stack_call(take_sample, t);
        errno = saved_errno;
    }
    t->state &= ~(unsigned)IN_HANDLER;
}

/* An application's thread may have other filters than the timer's. Counting them takes a descriptor
 * for a moment, which is no surprise in a call that Python code has made. */
static bool may_delete(int filters)
{
    return thread_is_ours()
               ? (sandbox_last_answer().safe_calls & CALLS_FOR_TIMERS) == CALLS_FOR_TIMERS
               : (filters == 0 ? !sandbox_is_filtered() : sandbox_count_filters() == filters);
}

/* Returns whether it was running. If it may not be deleted, it is left to lapse. */
static bool stop(cpu_timer *t)
{
    int id;
    int filters;
    unsigned state = t->state;
    do {
        id = t->id;
        filters = t->filters;
    } while ((state & RUNNING) &&
             !atomic_compare_exchange_weak(&t->state, &state, state & ~(unsigned)RUNNING));
    if ((state & RUNNING) && may_delete(filters)) {
        syscall(SYS_timer_delete, id);
    }
    return state & RUNNING;
}

static cpu_timer *take_place(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_SIGPENDING, &limit);
    for (size_t i = 0; i < MAX_TIMERS && i < limit.rlim_cur / SHARE_OF_USERS_LIMIT; i++) {
        if (timers[i].state == 0 &&
            atomic_compare_exchange_strong(&timers[i].state, &(unsigned){0}, OWNED)) {
            for (size_t used = places_used;
                 used <= i && !atomic_compare_exchange_weak(&places_used, &used, i + 1);) {
            }
            return &timers[i];
        }
    }
    return NULL;
}

static bool create_timer(cpu_timer *t)
{
    /* The kernel's struct sigevent. C libraries disagree on the name of the thread's field. */
    struct {
        void *value;
        int32_t signal, notify, tid, padding[11];
    } event = {t, CPU_TIMER_SIGNAL, SIGEV_THREAD_ID, t->tid, {0}};
    int id;
    if (syscall(SYS_timer_create, tick_clock_of(t->tid), &event, &id) != 0) {
        return false;
    }
    t->id = id;
    return true;
}

static bool is_exposed(int32_t tid)
{
    return sched_state_of(tid, &(uintptr_t){0}) == SCHED_ASLEEP_EXPOSED;
}

/* It is published before the checks. So a thread that blocks the signal or takes it meanwhile is
 * either seen here, or finds the timer and stops it. */
static timer_start_result run(cpu_timer *t)
{
    int64_t now_ns;
    if (!read_tick_clock(t->tid, &now_ns) || !create_timer(t)) {
        return TIMER_UNAVAILABLE;
    }
    int64_t delay_ns = 1 + random_below(t, t->weight_ns);
    t->due_ns = now_ns + delay_ns;
    t->state |= RUNNING;
    bool was_exposed = is_exposed(t->tid);
    thread_status status;
    if (thread_status_read(t->tid, &status) != 0 || status.filters != t->filters) {
        return TIMER_UNAVAILABLE;
    }
    t->had_no_new_privileges = status.has_no_new_privileges;
    /* In such a wait, the status shows the mask of the wait and not the thread's own. */
    if (was_exposed || is_exposed(t->tid)) {
        return TIMER_COULD_INTERRUPT;
    }
    if (status.blocked_signals & (UINT64_C(1) << (CPU_TIMER_SIGNAL - 1))) {
        return TIMER_SIGNAL_BLOCKED;
    }
    return are_allowed && set_timer(t, delay_ns) ? TIMER_STARTED : TIMER_UNAVAILABLE;
}

timer_start_result cpu_timer_start(cpu_timer_group *group, timed_thread thread, cpu_timer **out)
{
    cpu_timer *t = are_allowed ? take_place() : NULL;
    if (t == NULL) {
        return TIMER_UNAVAILABLE;
    }
    t->group = group;
    t->thread = thread;
    t->tid = thread.tid;
    t->filters = group->filters;
    t->weight_ns = group->interval_ns;
    t->cost_ns = 0;
    t->random = (uint64_t)clock_monotonic_ns();
    timer_start_result result = run(t);
    if (result == TIMER_STARTED) {
        *out = t;
    } else {
        cpu_timer_free(t);
    }
    return result;
}

void cpu_timer_free(cpu_timer *timer)
{
    if (timer != NULL) {
        stop(timer);
        timer->state &= ~(unsigned)OWNED;
    }
}

bool cpu_timer_is_stopped(const cpu_timer *timer)
{
    return !(timer->state & RUNNING);
}

int64_t cpu_timer_overdue_ns(const cpu_timer *timer)
{
    int64_t now_ns;
    int64_t late_ns = read_tick_clock(timer->tid, &now_ns) ? now_ns - timer->due_ns : 0;
    int64_t least_ns =
        timer->state & IN_HANDLER ? LONGEST_HANDLER_NS : OVERDUE_TICKS * kernel_tick_ns();
    return late_ns >= least_ns ? late_ns + timer->group->interval_ns : 0;
}

bool cpu_timers_wait_for_handlers(const cpu_timer_group *group, int64_t deadline_ns)
{
    for (const cpu_timer *t = timers; t < timers + places_used; t++) {
        while (t->group == group && (t->state & IN_HANDLER)) {
            if (clock_monotonic_ns() >= deadline_ns) {
                return false;
            }
            clock_sleep_ns(50 * NS_PER_US);
        }
    }
    return true;
}

void cpu_timers_note_own_mask(void)
{
    sigset_t mask;
    if (!are_allowed || pthread_sigmask(SIG_BLOCK, NULL, &mask) != 0 ||
        sigismember(&mask, CPU_TIMER_SIGNAL) != 1) {
        return;
    }
    int32_t tid = thread_native_id();
    bool had_timer = false;
    for (cpu_timer *t = timers; t < timers + places_used; t++) {
        had_timer |= t->tid == tid && stop(t);
    }
    if (had_timer) { /* before Linux 6.13, a deleted timer's signal stays pending */
        sigset_t letting_it_in = mask;
        sigdelset(&letting_it_in, CPU_TIMER_SIGNAL);
        pthread_sigmask(SIG_SETMASK, &letting_it_in, NULL);
        pthread_sigmask(SIG_SETMASK, &mask, NULL);
    }
}

void cpu_timers_allow(bool allowed)
{
    are_allowed = allowed;
    for (cpu_timer *t = timers; !allowed && t < timers + places_used; t++) {
        stop(t);
    }
}

void cpu_timers_forget(void)
{
    are_allowed = false;
    for (cpu_timer *t = timers; t < timers + places_used; t++) {
        t->state = 0;
    }
}
