#include "os/cpu_signal.h"

#include "os/clock.h"
#include "os/cpu_timer.h"
#include "os/handler_stack.h"
#include "os/library.h"
#include "os/signals.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int users;
static int suspensions;
static _Atomic bool may_be_installed;
static _Atomic(sighandler_t) pythons[NSIG]; /* each signal's last handler in the interpreter */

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

/* Other handlers must wait for ours: one might jump out of it, fork in it, or scan the spare stack
 * for a garbage collector. Python's only sets a flag, and is let in. The kernel would give its
 * signal to another thread, where it would interrupt a system call, and Python might not notice. */
static sigset_t mask_for_handler(void)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t mask;
    sigfillset(&mask);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        sigdelset(&mask, faults[i]);
    }
    for (int number = 1; number < NSIG; number++) {
        if (pythons[number] != NULL && action_of(number).sa_handler == pythons[number]) {
            sigdelset(&mask, number);
        }
    }
    return mask;
}

static bool install(const struct sigaction *now)
{
    struct sigaction ours = {.sa_sigaction = cpu_timers_handle,
                             .sa_mask = mask_for_handler(),
                             .sa_flags = SA_SIGINFO | SA_RESTART};
    static sigset_t installed_mask;
    if (is_ours(*now) && memcmp(&installed_mask, &ours.sa_mask, (NSIG - 1) / CHAR_BIT) == 0) {
        return true;
    }
    installed_mask = ours.sa_mask;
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
    return install(&now) ? OBSTACLE_NONE : OBSTACLE_HANDLER;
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

void cpu_signal_note_action(int number, uintptr_t in_interpreter)
{
    sighandler_t handler = number > 0 && number < NSIG ? action_of(number).sa_handler : SIG_DFL;
    if (handler != SIG_DFL && handler != SIG_IGN && handler != pythons[number] &&
        library_holds_both((uintptr_t)handler, in_interpreter)) {
        pythons[number] = handler;
    }
}

void cpu_signal_note_actions(uintptr_t in_interpreter)
{
    for (int number = 1; number < NSIG; number++) {
        cpu_signal_note_action(number, in_interpreter);
    }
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
