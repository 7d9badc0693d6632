#include "sampler/freeze_watch.h"

#include "os/clock.h"
#include "os/sched.h"

/* A hypervisor can hold up one core for tens of milliseconds, and nothing inside shows that. */
#define SHORTEST_FREEZE_NS (250 * NS_PER_MS)
#define SHORTEST_UNPROVEN_FREEZE_NS NS_PER_S

/* What happens between a reading and a delay cannot be told from what happens during the delay, so
 * readings must be fresh. But the process's clock costs more with each thread. */
#define READ_CORE_WAIT_EVERY_NS (250 * NS_PER_MS)
#define READ_CPU_EVERY_NS (40 * NS_PER_MS)
#define READ_CPU_PAUSE_PER_THREAD_NS (100 * NS_PER_US)

static int64_t uncharged_cpu_ns(const freeze_watch *watch)
{
    return clock_process_cpu_ns() - watch->charged_cpu_ns;
}

void freeze_watch_start(freeze_watch *watch, int64_t charged_cpu_ns)
{
    watch->checked_at_ns = clock_monotonic_ns();
    watch->charged_cpu_ns = charged_cpu_ns;
    watch->uncharged_cpu = (freeze_reading){watch->checked_at_ns, uncharged_cpu_ns(watch)};
    watch->core_wait = (freeze_reading){watch->checked_at_ns, sched_core_wait_ns()};
}

static bool is_freeze(const freeze_watch *watch, int64_t late_ns)
{
    if (late_ns < SHORTEST_FREEZE_NS ||
        uncharged_cpu_ns(watch) - watch->uncharged_cpu.value_ns > late_ns / 4) {
        return false;
    }
    int64_t all_waits_ns = sched_core_wait_ns();
    if (all_waits_ns < 0 || watch->core_wait.value_ns < 0) {
        return late_ns >= SHORTEST_UNPROVEN_FREEZE_NS;
    }
    int64_t waited_ns = all_waits_ns - watch->core_wait.value_ns;
    return waited_ns <= late_ns / 2 && late_ns - waited_ns >= SHORTEST_FREEZE_NS;
}

int64_t freeze_watch_check(freeze_watch *watch, int64_t period_ns, int64_t charged_cpu_ns,
                           size_t threads)
{
    int64_t now_ns = clock_monotonic_ns();
    int64_t elapsed_ns = now_ns - watch->checked_at_ns;
    bool was_frozen = is_freeze(watch, elapsed_ns - (period_ns * 3 / 2)); /* the longest interval */

    /* Only now: the delay may have come in the last tick, which then charged the CPU used in it. */
    watch->charged_cpu_ns = charged_cpu_ns;
    watch->checked_at_ns = now_ns;
    if (now_ns - watch->uncharged_cpu.at_ns >=
        READ_CPU_EVERY_NS + ((int64_t)threads * READ_CPU_PAUSE_PER_THREAD_NS)) {
        watch->uncharged_cpu = (freeze_reading){now_ns, uncharged_cpu_ns(watch)};
    }
    if (now_ns - watch->core_wait.at_ns >= READ_CORE_WAIT_EVERY_NS) {
        watch->core_wait = (freeze_reading){now_ns, sched_core_wait_ns()};
    }
    /* On average, a freeze begins half a period after a tick. */
    return was_frozen ? elapsed_ns - (period_ns / 2) : 0;
}
