#include "os/sigint.h"

#include "os/clock.h"

#include <signal.h>
#include <stdatomic.h>

static _Atomic bool is_watching;
static _Atomic bool passes_on;
static _Atomic int64_t seen_at_ns;
static struct sigaction replaced;

static void on_sigint(int number, siginfo_t *info, void *context)
{
    int64_t never = 0;
    if (is_watching) {
        atomic_compare_exchange_strong(&seen_at_ns, &never, clock_monotonic_ns());
    }
    if (!passes_on) {
        return;
    }
    if (replaced.sa_flags & SA_SIGINFO) {
        replaced.sa_sigaction(number, info, context);
    } else {
        replaced.sa_handler(number);
    }
}

bool sigint_watch_begin(sigint_mode mode)
{
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) != 0 || action.sa_handler == SIG_IGN ||
        action.sa_sigaction == on_sigint ||
        (action.sa_handler == SIG_DFL && mode == SIGINT_PASS_ON) ||
        atomic_exchange(&is_watching, true)) {
        return false;
    }
    replaced = action;
    seen_at_ns = 0;
    passes_on = mode == SIGINT_PASS_ON;
    action.sa_sigaction = on_sigint;
    action.sa_flags = passes_on ? action.sa_flags | SA_SIGINFO : SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGINT, &action, NULL);
    return true;
}

void sigint_watch_end(bool began)
{
    struct sigaction now;
    if (!began || !is_watching) {
        return;
    }
    if (sigaction(SIGINT, NULL, &now) == 0 && now.sa_sigaction == on_sigint) {
        sigaction(SIGINT, &replaced, NULL);
    }
    is_watching = false;
}

int64_t sigint_seen_at_ns(void)
{
    return is_watching ? seen_at_ns : 0;
}
