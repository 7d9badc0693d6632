#include "recorder/checkpoint_timer.h"

#include "os/clock.h"
#include "profile/window_merge.h"
#include "profile/window_read.h"

#define LEAST_INTERVAL_NS (25 * NS_PER_MS)
#define USUAL_INTERVAL_NS NS_PER_S
#define INTERVAL_PER_SAMPLE_NS (50 * NS_PER_US)

/* A killed process is to lose at most five seconds, which leaves one for encoding and writing. */
#define PARTIAL_INTERVAL_NS (4 * NS_PER_S)

/* Masters kill their workers, as Celery does with those that a thread has forked. A young worker
 * would lose most of its life, and its window is small, so it is saved more often. */
static int64_t partial_interval_ns(const checkpoint_timer *timer, int64_t now_ns)
{
    int64_t by_age_ns = NS_PER_S + ((now_ns - timer->started_ns) / 8);
    return timer->is_forked && by_age_ns < PARTIAL_INTERVAL_NS ? by_age_ns : PARTIAL_INTERVAL_NS;
}

checkpoint_timer checkpoint_timer_start(exporter *exp, bool is_only_window, bool is_forked,
                                        int64_t now_ns)
{
    checkpoint_timer timer = {.exporter = exp,
                              .is_only_window = is_only_window,
                              .is_forked = is_forked,
                              .started_ns = now_ns};
    checkpoint_timer_restart(&timer, now_ns);
    return timer;
}

void checkpoint_timer_restart(checkpoint_timer *timer, int64_t now_ns)
{
    timer->due_ns =
        now_ns + (timer->is_only_window ? LEAST_INTERVAL_NS : partial_interval_ns(timer, now_ns));
}

bool checkpoint_is_due(const checkpoint_timer *timer, int64_t now_ns, int64_t next_tick_ns)
{
    return timer->exporter != NULL &&
           (timer->is_only_window ? now_ns : next_tick_ns) >= timer->due_ns &&
           exporter_wants_checkpoint(timer->exporter);
}

/* Checkpoints are frequent at first, so that a short-lived process leaves one. Each is written
 * whole, so they come more slowly as the window grows. */
static int64_t interval_after(const window *copy)
{
    int64_t by_age_ns = LEAST_INTERVAL_NS + (window_summary_of(copy)->duration_ns / 8);
    size_t rows = window_time_row_count(copy) + window_unmerged_rows(copy);
    int64_t by_size_ns = (int64_t)rows * INTERVAL_PER_SAMPLE_NS;
    by_age_ns = by_age_ns < USUAL_INTERVAL_NS ? by_age_ns : USUAL_INTERVAL_NS;
    return by_size_ns > by_age_ns ? by_size_ns : by_age_ns;
}

void checkpoint_submit(checkpoint_timer *timer, window *copy, int64_t now_ns)
{
    if (copy == NULL) {
        timer->due_ns = now_ns + LEAST_INTERVAL_NS;
        return;
    }
    timer->due_ns = now_ns + (timer->is_only_window ? interval_after(copy)
                                                    : partial_interval_ns(timer, now_ns));
    exporter_submit_checkpoint(timer->exporter, copy);
}
