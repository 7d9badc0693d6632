#include "sampler/freeze_watch.h"

#include "os/clock.h"
#include "os/core_wait.h"

/* A hypervisor can hold up one core for tens of milliseconds, and nothing inside shows that. */
#define SHORTEST_FREEZE_NS (250 * NS_PER_MS)
#define SHORTEST_UNPROVEN_FREEZE_NS NS_PER_S

/* What happened between the last reading and a freeze is taken to have happened during it. */
#define READ_EVERY_NS (250 * NS_PER_MS)

static freeze_reading take_reading(int64_t now_ns, int64_t charged_cpu_ns)
{
    return (freeze_reading){now_ns, clock_process_cpu_ns() - charged_cpu_ns, core_wait_ns()};
}

void freeze_watch_start(freeze_watch *watch, int64_t charged_cpu_ns)
{
    watch->checked_at_ns = clock_monotonic_ns();
    watch->last = take_reading(watch->checked_at_ns, charged_cpu_ns);
}

int64_t freeze_watch_check(freeze_watch *watch, int64_t period_ns, int64_t charged_cpu_ns)
{
    int64_t now_ns = clock_monotonic_ns();
    int64_t elapsed_ns = now_ns - watch->checked_at_ns;
    int64_t late_ns = elapsed_ns - (period_ns * 3 / 2); /* the pacer's longest interval */
    watch->checked_at_ns = now_ns;
    if (late_ns < SHORTEST_FREEZE_NS) {
        return 0;
    }
    freeze_reading now = take_reading(now_ns, charged_cpu_ns);
    bool knows_waits = now.core_wait_ns >= 0 && watch->last.core_wait_ns >= 0;
    int64_t ran_ns = now.uncharged_cpu_ns - watch->last.uncharged_cpu_ns;
    int64_t explained_ns =
        (ran_ns > 0 ? ran_ns : 0) + (knows_waits ? now.core_wait_ns - watch->last.core_wait_ns : 0);
    if (late_ns - explained_ns < (knows_waits ? SHORTEST_FREEZE_NS : SHORTEST_UNPROVEN_FREEZE_NS)) {
        return 0;
    }
    /* On average, a freeze begins half a period after a tick. */
    return elapsed_ns - (explained_ns > period_ns / 2 ? explained_ns : period_ns / 2);
}

void freeze_watch_after_tick(freeze_watch *watch, int64_t charged_cpu_ns)
{
    if (watch->checked_at_ns - watch->last.at_ns >= READ_EVERY_NS) {
        watch->last = take_reading(watch->checked_at_ns, charged_cpu_ns);
    }
}
