/* signals.h: holds back the calling thread's signals.
 *
 * An application thread takes our locks only between these two calls. Its signal handlers may fork
 * or exit, and both of those call back into us.
 */
#pragma once

#include <signal.h>
#include <stddef.h>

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
