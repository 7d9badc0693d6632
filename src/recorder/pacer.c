#include "recorder/pacer.h"

#include "base/clock.h"
#include "base/hash.h"

/* From half a period to one and a half. A steady beat would lock on to the application's timers. */
static int64_t next_interval(pacer *p)
{
    return (p->period_ns / 2) + (int64_t)(random_next(&p->random) % (uint64_t)p->period_ns);
}

void pacer_start(pacer *p, double rate, int64_t now_ns)
{
    *p = (pacer){
        .period_ns = (int64_t)((double)NS_PER_S / rate),
        .random = (uint64_t)now_ns,
        .older.ns = now_ns,
        .newer.ns = now_ns,
    };
    p->deadline_ns = now_ns + next_interval(p);
}

static void measure_rate(pacer *p, int64_t now_ns)
{
    p->ticks++;
    if (now_ns - p->newer.ns >= NS_PER_S) {
        p->older = p->newer;
        p->newer = (pacer_mark){now_ns, p->ticks};
    }
    p->measured_rate =
        (double)(p->ticks - p->older.ticks) * (double)NS_PER_S / (double)(now_ns - p->older.ns);
}

void pacer_advance(pacer *p, int64_t now_ns)
{
    measure_rate(p, now_ns);
    p->deadline_ns += next_interval(p);
    /* Missed ticks are not made up: they would all see one moment, and samples are weighted by
     * measured time anyway. */
    if (p->deadline_ns <= now_ns) {
        p->deadline_ns = now_ns + next_interval(p);
    }
}
