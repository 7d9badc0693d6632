#include "recorder/checkpoint_timer.h"

#include "os/clock.h"
#include "profile/window_read.h"

#define LEAST_INTERVAL_NS (25 * NS_PER_MS)
#define USUAL_INTERVAL_NS NS_PER_S
#define INTERVAL_PER_SAMPLE_NS (50 * NS_PER_US)

drafter drafter_start(exporter *exp, int64_t now_ns)
{
    return (drafter){.exporter = exp, .due_ns = now_ns + LEAST_INTERVAL_NS};
}

/* On a slow disk drafts would pile up, each out of date, and the last window wait behind them. */
static bool is_under_way(const drafter *d)
{
    exporter_stats stats;
    exporter_stats_read(d->exporter, &stats);
    return stats.ok + stats.failed + stats.dropped < d->submitted;
}

bool drafter_is_due(const drafter *d, int64_t now_ns)
{
    return d->exporter != NULL && now_ns >= d->due_ns && !is_under_way(d);
}

/* Drafts come quickly at first, so that a short life leaves one. Each is written whole, so they
 * come more slowly as the window grows. */
static int64_t interval_after(const window *draft)
{
    int64_t by_age_ns = LEAST_INTERVAL_NS + (window_summary_of(draft)->duration_ns / 8);
    int64_t by_size_ns = (int64_t)window_sample_count(draft) * INTERVAL_PER_SAMPLE_NS;
    by_age_ns = by_age_ns < USUAL_INTERVAL_NS ? by_age_ns : USUAL_INTERVAL_NS;
    return by_size_ns > by_age_ns ? by_size_ns : by_age_ns;
}

void drafter_submit(drafter *d, window *draft, int64_t now_ns)
{
    d->due_ns = now_ns + (draft != NULL ? interval_after(draft) : LEAST_INTERVAL_NS);
    if (draft != NULL) {
        exporter_submit(d->exporter, draft);
        d->submitted++;
    }
}
