#include "os/sigterm.h"

#include "recorder/recorder.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static _Atomic bool is_flushing;
static _Atomic bool is_in_chain; /* installed, or maybe called by a handler that covers ours */

/* Two, so that a handler on another thread never reads the one that is being written. */
static struct sigaction covered[2];
static _Atomic unsigned covered_index;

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
    sigaction(SIGTERM, &ours, NULL); /* still here: process 1 is spared default actions */
}

static void on_sigterm(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    struct sigaction next = covered[covered_index];
    /* A handler that chains to ours would not have called the default action. But ours may also
     * have been taken out, by another thread, since the kernel chose it. */
    bool is_fatal = next.sa_handler == SIG_DFL && (is_outermost() || !is_in_chain);
    if (is_flushing && !recorders_flush_in_handler(number)) {
        /* It comes again after the fork. */
    } else if (is_fatal) {
        take_default_action(&next);
    } else if (next.sa_handler != SIG_DFL && (next.sa_flags & SA_SIGINFO)) {
        next.sa_sigaction(number, info, context);
    } else if (next.sa_handler != SIG_DFL) {
        next.sa_handler(number);
    }
    errno = saved_errno;
}

static void cover(void)
{
    struct sigaction action;
    /* An ignored signal ends nothing, and must stay ignored in the programs that we exec. */
    if (sigaction(SIGTERM, NULL, &action) != 0 || action.sa_handler == SIG_IGN ||
        action.sa_sigaction == on_sigterm) {
        return;
    }
    unsigned spare = 1 - covered_index;
    covered[spare] = action;
    covered_index = spare;
    if (action.sa_handler == SIG_DFL) {
        action.sa_flags = SA_RESTART;
    }
    action.sa_flags |= SA_SIGINFO;
    action.sa_sigaction = on_sigterm;
    is_in_chain = sigaction(SIGTERM, &action, NULL) == 0;
}

void sigterm_set_flushing(bool on)
{
    is_flushing = on;
    if (on && !is_in_chain) {
        cover();
    } else if (!on && is_in_chain && is_outermost()) {
        is_in_chain = false; /* first, for a handler that is running */
        sigaction(SIGTERM, &covered[covered_index], NULL);
    }
}

void sigterm_note_replacement(void)
{
    is_in_chain = is_outermost();
    if (is_flushing) {
        cover();
    }
}
