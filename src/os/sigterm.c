#include "os/sigterm.h"

#include "os/clock.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic(sigterm_callback *) interceptor;
static _Atomic bool is_in_chain; /* ours is installed, or a newer handler may call it */

/* The application's action. There are two copies, so that a handler on another thread never reads
 * the one that is being written. */
static struct sigaction replaced[2];
static _Atomic unsigned replaced_index;

static void on_sigterm(int number, siginfo_t *info, void *context);

static bool is_outermost(void)
{
    struct sigaction now;
    return sigaction(SIGTERM, NULL, &now) == 0 && now.sa_sigaction == on_sigterm;
}

static void take_default_action(const struct sigaction *by_default)
{
    struct sigaction ours;
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGTERM);
    sigaction(SIGTERM, by_default, &ours);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    (void)raise(SIGTERM);
    sigaction(SIGTERM, &ours, NULL); /* we get here as process 1, which ignores default actions */
}

static void on_sigterm(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    struct sigaction next = replaced[replaced_index];
    /* A handler that chains to ours would not have called the default action. But ours may also
     * have been taken out, by another thread, since the kernel chose it. */
    bool is_fatal = next.sa_handler == SIG_DFL && (is_outermost() || !is_in_chain);
    sigterm_callback *callback = interceptor;
    if (callback != NULL && !callback()) {
        /* The callback will send it again. */
    } else if (is_fatal) {
        take_default_action(&next);
    } else if (next.sa_handler != SIG_DFL && (next.sa_flags & SA_SIGINFO)) {
        next.sa_sigaction(number, info, context);
    } else if (next.sa_handler != SIG_DFL) {
        next.sa_handler(number);
    }
    errno = saved_errno;
}

static void install(void)
{
    struct sigaction action;
    /* An ignored signal ends nothing, and must stay ignored in the programs that we exec. */
    if (sigaction(SIGTERM, NULL, &action) != 0 || action.sa_handler == SIG_IGN ||
        action.sa_sigaction == on_sigterm) {
        return;
    }
    unsigned spare = 1 - replaced_index;
    replaced[spare] = action;
    replaced_index = spare;
    if (action.sa_handler == SIG_DFL) {
        action.sa_flags = SA_RESTART;
    }
    action.sa_flags |= SA_SIGINFO;
    action.sa_sigaction = on_sigterm;
    is_in_chain = sigaction(SIGTERM, &action, NULL) == 0;
}

void sigterm_intercept(sigterm_callback *callback)
{
    bool on = callback != NULL;
    interceptor = callback;
    if (on && !is_in_chain) {
        install();
    } else if (!on && is_in_chain && is_outermost()) {
        is_in_chain = false; /* first, for a handler that is running */
        sigaction(SIGTERM, &replaced[replaced_index], NULL);
    }
}

void sigterm_note_new_handler(long number)
{
    if (number == SIGTERM) {
        is_in_chain = is_outermost();
        if (interceptor != NULL) {
            install();
        }
    }
}

void sigterm_send(void)
{
    kill(getpid(), SIGTERM);
}

/* With raw system calls, as the C library's timer_create() may allocate. */
int sigterm_send_later(int64_t delay_ns)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
    struct itimerspec once = {.it_value = timespec_of(delay_ns)};
    int timer = -1;
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0) {
        return -1;
    }
    if (syscall(SYS_timer_settime, timer, 0, &once, NULL) != 0) {
        sigterm_cancel(timer);
        return -1;
    }
    return timer;
}

void sigterm_cancel(int timer)
{
    syscall(SYS_timer_delete, timer);
}
