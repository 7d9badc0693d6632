#include "recorder/pacer.h"

#include "base/clock.h"
#include "base/hash.h"

#include <math.h>

#define REVIEW_EVERY_NS (250 * NS_PER_MS)
#define SLOWEST_PERIOD_NS ((double)NS_PER_S / 20)

/* From half a period to one and a half. A steady beat would lock on to the application's timers. */
static int64_t next_interval(pacer *p)
{
    return (p->period_ns / 2) + (int64_t)(random_next(&p->random) % (uint64_t)p->period_ns);
}

void pacer_start(pacer *p, pace wanted, int64_t now_ns)
{
    *p = (pacer){
        .wanted = wanted,
        .period_ns = (int64_t)((double)NS_PER_S / wanted.rate),
        .random = (uint64_t)now_ns,
        .older.ns = now_ns,
        .newer.ns = now_ns,
        .reviewed.ns = now_ns,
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

/* The budget is a share of elapsed time. One that was a share of the application's CPU would leave
 * an idle process so coarsely sampled that its next burst is missed. */
static void review_period(pacer *p, int64_t now_ns, int64_t cpu_ns)
{
    if (p->wanted.max_overhead <= 0 || now_ns - p->reviewed.ns < REVIEW_EVERY_NS) {
        return;
    }
    double cost_ns = (double)(cpu_ns - p->reviewed.cpu_ns) / (double)(p->ticks - p->reviewed.ticks);
    p->tick_cost_ns = p->reviewed.ticks == 0 ? cost_ns : (p->tick_cost_ns + cost_ns) / 2;
    p->reviewed = (pacer_mark){now_ns, p->ticks, cpu_ns};
    double wanted_ns = (double)NS_PER_S / p->wanted.rate;
    double affordable_ns = fmin(p->tick_cost_ns / p->wanted.max_overhead, SLOWEST_PERIOD_NS);
    p->period_ns = (int64_t)fmax(wanted_ns, affordable_ns);
}

void pacer_advance(pacer *p, int64_t now_ns, int64_t cpu_ns)
{
    measure_rate(p, now_ns);
    review_period(p, now_ns, cpu_ns);
    p->deadline_ns += next_interval(p);
    /* Missed ticks are not made up: they would all see one moment, and samples are weighted by
     * measured time anyway. */
    if (p->deadline_ns <= now_ns) {
        p->deadline_ns = now_ns + next_interval(p);
    }
}
