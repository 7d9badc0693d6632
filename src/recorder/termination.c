#include "recorder/termination.h"

#include "os/clock.h"
#include "os/sigint.h"
#include "os/signals.h"
#include "os/sigterm.h"
#include "os/thread.h"
#include "recorder/recorder.h"

#define CHECK_INTERVAL_NS (4 * NS_PER_MS)
#define SHORTEST_REPEAT_NS (100 * NS_PER_US)
#define LONGEST_REPEAT_NS (10 * NS_PER_MS)
#define REPEAT_EXPIRES_NS NS_PER_S        /* the application may have taken the signal for itself */
#define DELIVERY_WAIT_NS (50 * NS_PER_MS) /* every thread may be blocking the signal */
#define HANDLER_WAIT_NS (400 * NS_PER_MS)

static _Atomic unsigned signals_dropped;
static _Atomic bool is_handling;
static _Atomic int64_t kills_until_ns; /* while a fatal signal is being handled or repeated */

/* Used only by the thread that has set `is_handling`. */
static struct {
    ending_flush flush;
    int64_t encoded_at_ns;
    int64_t repeat_ns;
    int64_t expires_ns;
} progress;

static bool has_kept_handler_long_enough(void)
{
    int64_t now_ns = clock_monotonic_ns();
    recorders_hurry();
    if (recorders_are_encoding(&progress.flush)) {
        progress.encoded_at_ns = now_ns;
    }
    return now_ns - progress.encoded_at_ns > HANDLER_WAIT_NS;
}

static bool repeat_signal(void)
{
    int64_t delay_ns = progress.repeat_ns;
    progress.repeat_ns = delay_ns < LONGEST_REPEAT_NS ? 2 * delay_ns : delay_ns;
    return sigterm_repeat_after(delay_ns);
}

/* False if the signal will come again. */
static bool wait_for_flush(sigterm_outcome outcome)
{
    bool was_blocked = false;
    for (int64_t until_ns = 0;; until_ns = clock_monotonic_ns() + CHECK_INTERVAL_NS) {
        if (recorders_continue_flush(&progress.flush, until_ns) ||
            (outcome == SIGTERM_IS_HANDLED && has_kept_handler_long_enough())) {
            return true;
        }
        bool is_blocked = until_ns != 0 && profiler_threads_wait_for_a_lock();
        if ((recorders_are_paused() || (is_blocked && was_blocked)) && repeat_signal()) {
            return false;
        }
        was_blocked = is_blocked;
    }
}

static bool flush_first(sigterm_outcome outcome)
{
    if (outcome == SIGTERM_IS_DROPPED) { /* nothing ends, but SIGKILL may follow */
        signals_dropped++;
        recorders_close_windows();
        return true;
    }
    if (!recorders_have_something_to_send()) {
        return true; /* as in a vfork() child, whose memory is its parent's */
    }
    sigset_t mask = signals_block_all_but_sigint();
    if (atomic_exchange(&is_handling, true)) {
        signals_restore(&mask);
        return false;
    }
    kills_until_ns = outcome == SIGTERM_KILLS ? INT64_MAX : 0;
    bool is_fatal = outcome != SIGTERM_IS_HANDLED;
    paused_timers timers = is_fatal ? timers_pause() : (paused_timers){0};
    bool is_watching = is_fatal && sigint_watch_begin(SIGINT_SWALLOW);
    if (clock_monotonic_ns() > progress.expires_ns) {
        progress.flush = (ending_flush){0};
        progress.encoded_at_ns = clock_monotonic_ns();
        progress.repeat_ns = SHORTEST_REPEAT_NS;
    }

    bool is_done = wait_for_flush(outcome);
    if (is_done && outcome == SIGTERM_KILLS) {
        sigterm_kill(); /* here, while no other signal can get in first */
    }
    progress.expires_ns = is_done ? 0 : clock_monotonic_ns() + REPEAT_EXPIRES_NS;
    kills_until_ns = outcome == SIGTERM_KILLS ? progress.expires_ns : 0;
    sigint_watch_end(is_watching);
    timers_resume(&timers);
    is_handling = false;
    signals_restore(&mask);
    return is_done;
}

bool termination_flush_first(bool on)
{
    return sigterm_intercept(on ? flush_first : NULL) != NULL;
}

void termination_finish_if_begun(void)
{
    if (clock_monotonic_ns() < kills_until_ns && sigterm_would_kill()) {
        recorders_flush_for_ending();
        sigterm_kill();
    }
}

/* Another thread may take the signal, and only a moment later. */
void termination_wait_for_own_signal(void)
{
    int64_t deadline_ns = clock_monotonic_ns() + DELIVERY_WAIT_NS;
    while (sigterm_would_kill() && sigterm_is_pending() && clock_monotonic_ns() < deadline_ns) {
        clock_sleep_ns(SHORTEST_REPEAT_NS);
    }
    termination_finish_if_begun();
}

unsigned termination_signals_dropped(void)
{
    return signals_dropped;
}

void termination_forget(void)
{
    is_handling = false;
    kills_until_ns = 0;
    progress.expires_ns = 0;
    sigterm_forget();
}
