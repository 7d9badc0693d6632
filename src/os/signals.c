#include "os/signals.h"

#include <stdbool.h>

static const int TIMERS[] = {ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF};

sigset_t signals_block_all_but_sigint(void)
{
    sigset_t others;
    sigset_t before;
    sigfillset(&others);
    sigdelset(&others, SIGINT);
    pthread_sigmask(SIG_BLOCK, &others, &before);
    return before;
}

static void do_nothing(int number)
{
    (void)number;
}

static bool stays_armed(int number)
{
    static const int kept[] = {SIGINT, SIGSEGV, SIGBUS,  SIGFPE,  SIGILL, SIGTRAP,
                               SIGSYS, SIGABRT, SIGTSTP, SIGTTIN, SIGTTOU};
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++) {
        if (number == kept[i]) {
            return true;
        }
    }
    return false;
}

/* A handler rather than SIG_IGN, which a program that is being started would inherit. */
void signals_disarm(void)
{
    const struct sigaction harmless = {.sa_handler = do_nothing,
                                       .sa_flags = SA_RESTART | SA_ONSTACK};
    sigset_t before = signals_block(); /* only blocked signals count as pending */
    sigset_t pending;
    sigpending(&pending);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction now;
        if (!stays_armed(number) && sigismember(&pending, number) == 0 &&
            sigaction(number, NULL, &now) == 0 && now.sa_handler != SIG_IGN) {
            sigaction(number, &harmless, NULL);
        }
    }
    signals_restore(&before);
}

static bool is_running(const struct itimerval *timer)
{
    return timer->it_value.tv_sec != 0 || timer->it_value.tv_usec != 0;
}

paused_timers timers_pause(void)
{
    paused_timers timers = {0};
    for (size_t i = 0; i < sizeof TIMERS / sizeof *TIMERS; i++) {
        struct itimerval *left = &timers.left[i];
        setitimer(TIMERS[i], &(struct itimerval){0}, left);
        if (!is_running(left)) {
            left->it_value = left->it_interval; /* a periodic one reads 0 while its signal waits */
        }
    }
    return timers;
}

void timers_resume(const paused_timers *timers)
{
    for (size_t i = 0; i < sizeof TIMERS / sizeof *TIMERS; i++) {
        if (is_running(&timers->left[i])) {
            setitimer(TIMERS[i], &timers->left[i], NULL);
        }
    }
}
