#include "recorder/flush.h"

#include "os/clock.h"
#include "os/sigint.h"

/* After Ctrl-C, a destination that answers promptly still gets its window. */
#define WAIT_AFTER_CTRL_C_NS (250 * NS_PER_MS)
#define CTRL_C_CHECK_NS (50 * NS_PER_MS)

static int64_t earlier(int64_t a_ns, int64_t b_ns)
{
    return a_ns < b_ns ? a_ns : b_ns;
}

int64_t deadline_after_ctrl_c(int64_t deadline_ns)
{
    int64_t seen_ns = sigint_seen_at_ns();
    return seen_ns != 0 ? earlier(deadline_ns, seen_ns + WAIT_AFTER_CTRL_C_NS) : deadline_ns;
}

int64_t next_ctrl_c_check_ns(int64_t deadline_ns)
{
    return earlier(deadline_ns, clock_monotonic_ns() + CTRL_C_CHECK_NS);
}

flush_progress flush_begin(sampling_thread *st, int64_t deadline_ns)
{
    return (flush_progress){.deadline_ns = deadline_ns, .close_ticket = sampling_thread_flush(st)};
}

bool flush_continue(sampling_thread *st, flush_progress *flush, int64_t until_ns)
{
    flush->deadline_ns = deadline_after_ctrl_c(flush->deadline_ns);
    until_ns = earlier(until_ns, flush->deadline_ns);
    if (flush->drain_ticket == 0 && sampling_thread_wait(st, flush->close_ticket, until_ns)) {
        flush->drain_ticket = exporter_drain(st->exporter);
    }
    flush->is_drained =
        flush->drain_ticket != 0 && exporter_wait(st->exporter, flush->drain_ticket, until_ns);
    return flush->is_drained || clock_monotonic_ns() >= flush->deadline_ns;
}
