/* signals.h: keeps signals away from a thread, or from the whole process, for a while.
 *
 * An application thread takes our locks only between _block() and _restore(). Its signal handlers
 * may fork or exit, and both of those call back into us. Every call is async-signal-safe.
 */
#pragma once

#include <signal.h>
#include <stddef.h>
#include <sys/time.h>

static inline sigset_t signals_block(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static inline void signals_restore(const sigset_t *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

sigset_t signals_block_all_but_sigint(void);

/* For good: no signal that arrives from now on ends the process or runs a handler, except SIGINT,
 * SIGKILL and those of a crash. One that has been sent already takes its course. */
void signals_disarm(void);

/* The timers of alarm() and setitimer(). They go on with the time that they had left. */
typedef struct {
    struct itimerval left[3];
} paused_timers;

paused_timers timers_pause(void);
void timers_resume(const paused_timers *timers);
