#include "os/cpu_signal.h"

#include "os/clock.h"
#include "os/cpu_timer.h"
#include "os/handler_stack.h"
#include "os/signals.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int users;
static int suspensions;
static _Atomic bool may_be_installed;

/* With CONFIG_POSIX_CPU_TIMERS_TASK_WORK, a timer fires as its thread returns to user mode. Without
 * it, it fires inside the tick's interrupt, and a system call that is about to sleep gets EINTR.
 * The option cannot be turned off where the architecture has it. */
bool kernel_has_safe_timers(const char *machine, const char *release)
{
    char *rest;
    long major = strtol(release, &rest, 10);
    long number = (major * 1000) + (*rest == '.' ? strtol(rest + 1, NULL, 10) : 0);
    return (strcmp(machine, "x86_64") == 0 && number >= 5010) ||
           (strcmp(machine, "aarch64") == 0 && number >= 6001);
}

/* A sandbox that stands in for Linux, such as gVisor, may claim any version, but has coarse CPU
 * clocks. */
static bool is_kernel_safe(void)
{
    struct utsname system;
    return HAS_HANDLER_STACKS && uname(&system) == 0 &&
           kernel_has_safe_timers(system.machine, system.release) && kernel_tick_ns() > 0 &&
           clock_cpu_is_fine();
}

static struct sigaction action_of(int number)
{
    struct sigaction action = {.sa_handler = SIG_DFL};
    sigaction(number, NULL, &action);
    return action;
}

static bool is_running(int timer)
{
    struct itimerval left = {0};
    getitimer(timer, &left);
    return timerisset(&left.it_value) || timerisset(&left.it_interval);
}

/* Its signals come at the same kernel ticks as ours, so it would sample our handler. A handler
 * alone proves nothing: Celery has one for every signal that kills. But one that asks for the
 * registers is a native profiler's, which may have timers that we cannot see. */
static bool is_other_profiler_running(void)
{
    struct sigaction action = action_of(SIGPROF);
    return is_running(ITIMER_PROF) || is_running(ITIMER_VIRTUAL) ||
           ((action.sa_flags & SA_SIGINFO) && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN);
}

static bool is_ours(struct sigaction action)
{
    return action.sa_sigaction == cpu_timers_handle && (action.sa_flags & SA_SIGINFO);
}

/* False if C code had just set an action of its own, which then stays. */
static bool replace_action(const struct sigaction *wanted)
{
    struct sigaction old;
    if (sigaction(CPU_TIMER_SIGNAL, wanted, &old) != 0) {
        return false;
    }
    bool was_free = old.sa_handler == SIG_DFL || is_ours(old);
    if (!was_free) {
        sigaction(CPU_TIMER_SIGNAL, &old, NULL);
    }
    return was_free;
}

/* The handler blocks as little as it can. The kernel would give a blocked SIGINT to another thread,
 * where it would interrupt a system call, and where Python might not notice it. But a garbage
 * collector that stops threads by a signal must not find one on our spare stack. */
static bool install(void)
{
    struct sigaction ours = {.sa_sigaction = cpu_timers_handle,
                             .sa_flags = SA_SIGINFO | SA_RESTART};
    sigemptyset(&ours.sa_mask);
    sigaddset(&ours.sa_mask, SIGPWR);
    sigaddset(&ours.sa_mask, SIGXCPU);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++) {
        sigaddset(&ours.sa_mask, number);
    }
    may_be_installed = true;
    return replace_action(&ours);
}

/* This also discards the signals that are pending. */
static void uninstall(void)
{
    if (may_be_installed && is_ours(action_of(CPU_TIMER_SIGNAL))) {
        replace_action(&(struct sigaction){.sa_handler = SIG_DFL});
    }
}

static timer_obstacle take_signal(void)
{
    struct sigaction now = action_of(CPU_TIMER_SIGNAL);
    if (!is_ours(now) && now.sa_handler != SIG_DFL) {
        return OBSTACLE_HANDLER;
    }
    if (is_other_profiler_running()) {
        return OBSTACLE_PROFILER;
    }
    return is_ours(now) || install() ? OBSTACLE_NONE : OBSTACLE_HANDLER;
}

static timer_obstacle update(int more_users, int more_suspensions)
{
    sigset_t mask = signals_block();
    pthread_mutex_lock(&lock);
    users += more_users;
    suspensions += suspensions + more_suspensions >= 0 ? more_suspensions : 0; /* after a fork */
    bool is_wanted = users > 0 && suspensions == 0;
    timer_obstacle obstacle = is_wanted ? take_signal() : OBSTACLE_NONE;
    bool is_usable = is_wanted && obstacle == OBSTACLE_NONE;
    cpu_timers_allow(is_usable);
    if (!is_usable) {
        uninstall();
    }
    pthread_mutex_unlock(&lock);
    signals_restore(&mask);
    return obstacle;
}

timer_obstacle cpu_signal_acquire(void)
{
    return is_kernel_safe() ? update(1, 0) : OBSTACLE_KERNEL;
}

void cpu_signal_release(void)
{
    update(-1, 0);
}

timer_obstacle cpu_signal_recheck(void)
{
    return update(0, 0);
}

void cpu_signal_suspend(void)
{
    update(0, 1);
}

timer_obstacle cpu_signal_resume(void)
{
    return update(0, -1);
}

void cpu_signal_forget(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    users = suspensions = 0;
    cpu_timers_forget();
    uninstall();
}
