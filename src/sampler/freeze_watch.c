#include "sampler/freeze_watch.h"

#include "os/clock.h"
#include "os/core_wait.h"

/* A hypervisor can hold up one core for tens of milliseconds, and nothing inside shows that. */
#define SHORTEST_FREEZE_NS (250 * NS_PER_MS)
#define SHORTEST_UNPROVEN_FREEZE_NS NS_PER_S

/* What happens between a reading and a delay cannot be told from what happens during the delay, so
 * readings must be fresh. But the process's clock costs more with each thread. */
#define READ_CORE_WAIT_EVERY_NS (250 * NS_PER_MS)
#define READ_CPU_EVERY_NS (40 * NS_PER_MS)
#define READ_CPU_PAUSE_PER_THREAD_NS (100 * NS_PER_US)

static int64_t uncharged_cpu_ns(int64_t charged_cpu_ns)
{
    return clock_process_cpu_ns() - charged_cpu_ns;
}

void freeze_watch_start(freeze_watch *watch, int64_t charged_cpu_ns)
{
    int64_t now_ns = clock_monotonic_ns();
    *watch = (freeze_watch){
        now_ns, {now_ns, uncharged_cpu_ns(charged_cpu_ns)}, {now_ns, core_wait_ns()}};
}

int64_t freeze_watch_check(freeze_watch *watch, int64_t period_ns, int64_t charged_cpu_ns)
{
    int64_t now_ns = clock_monotonic_ns();
    int64_t elapsed_ns = now_ns - watch->checked_at_ns;
    int64_t late_ns = elapsed_ns - (period_ns * 3 / 2); /* the pacer's longest interval */
    watch->checked_at_ns = now_ns;
    if (late_ns < SHORTEST_FREEZE_NS ||
        uncharged_cpu_ns(charged_cpu_ns) - watch->uncharged_cpu.value_ns > late_ns / 4) {
        return 0;
    }
    int64_t all_waits_ns = core_wait_ns();
    bool knows_waits = all_waits_ns >= 0 && watch->core_wait.value_ns >= 0;
    int64_t waited_ns = knows_waits ? all_waits_ns - watch->core_wait.value_ns : 0;
    if (waited_ns > late_ns / 2 ||
        late_ns - waited_ns < (knows_waits ? SHORTEST_FREEZE_NS : SHORTEST_UNPROVEN_FREEZE_NS)) {
        return 0;
    }
    /* On average, a freeze begins half a period after a tick. */
    return elapsed_ns - (period_ns / 2);
}

void freeze_watch_after_tick(freeze_watch *watch, int64_t charged_cpu_ns, size_t threads)
{
    int64_t now_ns = watch->checked_at_ns;
    if (now_ns - watch->uncharged_cpu.at_ns >=
        READ_CPU_EVERY_NS + ((int64_t)threads * READ_CPU_PAUSE_PER_THREAD_NS)) {
        watch->uncharged_cpu = (freeze_reading){now_ns, uncharged_cpu_ns(charged_cpu_ns)};
    }
    if (now_ns - watch->core_wait.at_ns >= READ_CORE_WAIT_EVERY_NS) {
        watch->core_wait = (freeze_reading){now_ns, core_wait_ns()};
    }
}
