#include "recorder/pacer.h"

#include "base/hash.h"
#include "os/clock.h"

#include <math.h>

#define ADJUST_EVERY_NS (250 * NS_PER_MS)
#define SAVINGS_NS (2.0 * NS_PER_S) /* this much time's budget can be saved or overspent */
#define SPREAD_NS (5.0 * NS_PER_S)  /* the balance is used up over this long */
#define SLOWEST_PERIOD_NS ((double)NS_PER_S / 20)

/* Coarse clocks are a sandbox's, where a tick can cost so much that 20 Hz breaks the budget. And a
 * tick's cost shows only once the clock has taken several steps. */
#define COARSE_SLOWEST_PERIOD_NS ((double)NS_PER_S)
#define COARSE_LEAST_SPENT_NS (40.0 * NS_PER_MS)

/* From half a period to one and a half. A fixed interval would synchronise with the application's
 * timers. */
static int64_t next_interval(pacer *p)
{
    return (p->period_ns / 2) + (int64_t)(random_next(&p->random) % (uint64_t)p->period_ns);
}

void pacer_start(pacer *p, pace wanted, bool is_coarse, int64_t now_ns)
{
    *p = (pacer){
        .wanted = wanted,
        .is_coarse = is_coarse,
        .period_ns = (int64_t)((double)NS_PER_S / wanted.rate),
        .random = (uint64_t)now_ns,
        .older.ns = now_ns,
        .newer.ns = now_ns,
        .adjusted.ns = now_ns,
        .asked_at_ns = now_ns,
    };
    p->deadline_ns = now_ns + next_interval(p);
}

static void measure_rate(pacer *p, int64_t now_ns)
{
    p->ticks++;
    if (now_ns - p->newer.ns >= NS_PER_S) {
        p->older = p->newer;
        p->newer = (pacer_mark){.ns = now_ns, .ticks = p->ticks};
    }
    p->measured_rate =
        (double)(p->ticks - p->older.ticks) * (double)NS_PER_S / (double)(now_ns - p->older.ns);
}

bool pacer_needs_cpu(const pacer *p, int64_t now_ns)
{
    return p->wanted.max_overhead > 0 && now_ns - p->asked_at_ns >= ADJUST_EVERY_NS;
}

/* The budget is a share of elapsed time. With a share of the application's CPU, an idle process
 * would be sampled so rarely that we would miss its next burst. */
static void adjust_period(pacer *p, int64_t now_ns, int64_t cpu_ns)
{
    if (!pacer_needs_cpu(p, now_ns)) {
        return;
    }
    double spent_ns = (double)(cpu_ns - p->adjusted.cpu_ns);
    p->asked_at_ns = now_ns;
    if (p->is_coarse && spent_ns < COARSE_LEAST_SPENT_NS &&
        (double)(now_ns - p->adjusted.ns) < SAVINGS_NS) {
        return;
    }
    double most_saved_ns = p->wanted.max_overhead * SAVINGS_NS;
    p->saved_ns += (p->wanted.max_overhead * (double)(now_ns - p->adjusted.ns)) - spent_ns;
    p->saved_ns = fmax(-most_saved_ns, fmin(p->saved_ns, most_saved_ns));
    double budget = p->wanted.max_overhead + (p->saved_ns / SPREAD_NS);

    /* One expensive interval, such as the end of a window, counts against the budget. It is not
     * used to predict a tick's cost. */
    double cost_ns = spent_ns / (double)(p->ticks - p->adjusted.ticks);
    double usual_cost_ns = fmin(cost_ns, p->tick_cost_ns);
    p->tick_cost_ns = cost_ns;
    p->adjusted = (pacer_mark){now_ns, p->ticks, cpu_ns};
    double wanted_ns = (double)NS_PER_S / p->wanted.rate;
    double affordable_ns =
        fmin(usual_cost_ns / budget, p->is_coarse ? COARSE_SLOWEST_PERIOD_NS : SLOWEST_PERIOD_NS);
    p->period_ns = (int64_t)fmax(wanted_ns, affordable_ns);
}

void pacer_advance(pacer *p, int64_t now_ns, int64_t cpu_ns)
{
    measure_rate(p, now_ns);
    adjust_period(p, now_ns, cpu_ns);
    p->deadline_ns += next_interval(p);
    /* Missed ticks are not made up: they would all see one moment, and samples are weighted by
     * measured time anyway. */
    if (p->deadline_ns <= now_ns) {
        p->deadline_ns = now_ns + next_interval(p);
    }
}

void pacer_resume(pacer *p, int64_t now_ns)
{
    if (p->deadline_ns != INT64_MAX) {
        p->deadline_ns = now_ns + next_interval(p) - (p->period_ns / 2);
    }
}
