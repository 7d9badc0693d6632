#include "recorder/checkpoint_timer.h"

#include "os/clock.h"
#include "profile/window_read.h"

#define LEAST_INTERVAL_NS (25 * NS_PER_MS)
#define USUAL_INTERVAL_NS NS_PER_S
#define INTERVAL_PER_SAMPLE_NS (50 * NS_PER_US)

checkpoint_timer checkpoint_timer_start(exporter *exp, int64_t now_ns)
{
    return (checkpoint_timer){.exporter = exp, .due_ns = now_ns + LEAST_INTERVAL_NS};
}

/* On a slow disk, outdated checkpoints would pile up and delay the last window. */
static bool is_under_way(const checkpoint_timer *timer)
{
    delivery_stats stats;
    exporter_stats_read(timer->exporter, &stats);
    return stats.ok + stats.failed + stats.dropped < timer->submitted;
}

bool checkpoint_is_due(const checkpoint_timer *timer, int64_t now_ns)
{
    return timer->exporter != NULL && now_ns >= timer->due_ns && !is_under_way(timer);
}

/* Checkpoints are frequent at first, so that a short-lived process leaves one. Each is written
 * whole, so they come more slowly as the window grows. */
static int64_t interval_after(const window *copy)
{
    int64_t by_age_ns = LEAST_INTERVAL_NS + (window_summary_of(copy)->duration_ns / 8);
    int64_t by_size_ns = (int64_t)window_time_row_count(copy) * INTERVAL_PER_SAMPLE_NS;
    by_age_ns = by_age_ns < USUAL_INTERVAL_NS ? by_age_ns : USUAL_INTERVAL_NS;
    return by_size_ns > by_age_ns ? by_size_ns : by_age_ns;
}

void checkpoint_submit(checkpoint_timer *timer, window *copy, int64_t now_ns)
{
    timer->due_ns = now_ns + (copy != NULL ? interval_after(copy) : LEAST_INTERVAL_NS);
    if (copy != NULL) {
        exporter_submit(timer->exporter, copy);
        timer->submitted++;
    }
}
