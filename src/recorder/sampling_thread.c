#include "recorder/sampling_thread.h"

#include "base/log.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/sched.h"

#include <errno.h>

/* Long enough for any tick. After it the fork goes ahead beside the thread, which is safe. */
#define PAUSE_WAIT_NS NS_PER_S

enum {
    ORDER_RUN,
    ORDER_PAUSE,
    ORDER_END,
    ORDER_CLOSE_AND_END,
    ORDER_LEAVING, /* the thread's answer: too late to take the order back */
};

void sampling_thread_init(sampling_thread *st, sampler *s, exporter *exp, pace wanted,
                          int64_t upload_interval_ns)
{
    int64_t now_ns = clock_monotonic_ns();
    st->sampler = s;
    st->exporter = exp;
    st->upload_interval_ns = upload_interval_ns;
    st->upload_at_ns = upload_interval_ns > 0 ? now_ns + upload_interval_ns : INT64_MAX;
    st->drafter = drafter_start(upload_interval_ns == 0 ? exp : NULL, now_ns);
    pacer_start(&st->pacer, wanted, now_ns);
}

static int64_t cpu_so_far(const sampling_thread *st)
{
    int32_t tid = st->clock_tid;
    int64_t base_ns = st->clock_base_ns;
    int64_t cpu_ns;
    return clock_thread_cpu_ns(tid, &cpu_ns) && tid == st->clock_tid ? base_ns + cpu_ns
                                                                     : st->ended_cpu_ns;
}

static void publish_stats(sampling_thread *st)
{
    sampler_counts counts = sampler_count(st->sampler);
    atomic_store_explicit(&st->ticks, counts.ticks, memory_order_relaxed);
    atomic_store_explicit(&st->samples, counts.samples, memory_order_relaxed);
    atomic_store_explicit(&st->unreadable, counts.unreadable, memory_order_relaxed);
    atomic_store_explicit(&st->overflowed, counts.overflowed, memory_order_relaxed);
    atomic_store_explicit(&st->rate, st->pacer.measured_rate, memory_order_relaxed);
}

static void submit_window(sampling_thread *st, int64_t now_ns)
{
    window *win = sampler_close_window(st->sampler, cpu_so_far(st), false);
    if (win != NULL) {
        exporter_submit(st->exporter, win);
    }
    bool was_due = st->upload_at_ns <= now_ns && st->upload_at_ns + st->upload_interval_ns > now_ns;
    st->upload_at_ns = (was_due ? st->upload_at_ns : now_ns) + st->upload_interval_ns;
}

static void take_tick(sampling_thread *st)
{
    static log_limiter limiter;
    if (sampler_tick(st->sampler, st->pacer.period_ns)) {
        int64_t now_ns = clock_monotonic_ns();
        pacer_advance(&st->pacer, now_ns, pacer_needs_cpu(&st->pacer, now_ns) ? cpu_so_far(st) : 0);
        return;
    }
    log_message(
        LOG_WARNING, &limiter,
        "sampling has ended: a sandbox now refuses both process_vm_readv and /proc/self/mem");
    st->pacer.deadline_ns = INT64_MAX;
    st->pacer.measured_rate = 0;
}

static void submit_draft(sampling_thread *st, int64_t now_ns)
{
    drafter_submit(&st->drafter, sampler_draft(st->sampler, cpu_so_far(st)), now_ns);
}

/* False if nothing was due. */
static bool take_turn(sampling_thread *st)
{
    uint64_t asked = st->flushes_asked;
    int64_t now_ns = clock_monotonic_ns();
    if (asked != st->flushes_done || now_ns >= st->upload_at_ns) {
        if (st->upload_interval_ns > 0) {
            submit_window(st, now_ns);
        } else {
            sampler_tick(st->sampler, st->pacer.period_ns); /* an extra one, for the flush */
            submit_draft(st, now_ns);
        }
        publish_stats(st);
        st->flushes_done = asked;
        wakeup_notify(&st->flushed);
        return true;
    }
    if (now_ns >= st->pacer.deadline_ns) {
        take_tick(st);
        /* After a tick that was due anyway: ticks of the drafts' own would keep a steady beat. */
        if (drafter_is_due(&st->drafter, now_ns)) {
            submit_draft(st, now_ns);
        }
        publish_stats(st);
        return true;
    }
    return false;
}

static void announce_end(sampling_thread *st)
{
    st->is_over = true;
    wakeup_notify(&st->flushed);
}

/* All of it happens here and not in the thread that waits, which may be inside a signal handler
 * that has interrupted the allocator, or that has interrupted the wait itself. */
static void obey(sampling_thread *st, int order)
{
    window *last = order == ORDER_CLOSE_AND_END
                       ? sampler_close_window(st->sampler, cpu_so_far(st), true)
                       : NULL;
    if (last != NULL && st->exporter != NULL) {
        exporter_submit(st->exporter, last);
    } else {
        st->last_window = last;
    }
    publish_stats(st);
    st->ended_cpu_ns = cpu_so_far(st);
    st->clock_tid = 0;
    if (order != ORDER_PAUSE) {
        announce_end(st);
        sampler_free(atomic_exchange(&st->sampler, NULL));
    }
}

/* The order is read after a turn, so that windows close however often the application forks. */
static void run(void *argument)
{
    sampling_thread *st = argument;
    st->clock_base_ns = st->ended_cpu_ns;
    st->clock_tid = thread_native_id();
    if (!st->shares_descriptors && descriptors_make_private()) {
        log_postpone_on_this_thread();
        sched_keep_files_open();
    }
    sampler_adopt(st->sampler);
    for (;;) {
        uint32_t rings = wakeup_count(&st->wake);
        bool was_due = take_turn(st);
        st->turns++;
        int order = st->order;
        if (order != ORDER_RUN &&
            atomic_compare_exchange_strong(&st->order, &order, ORDER_LEAVING)) {
            obey(st, order);
            return;
        }
        if (!was_due) {
            int64_t tick_ns = st->pacer.deadline_ns;
            wakeup_wait(&st->wake, rings, tick_ns < st->upload_at_ns ? tick_ns : st->upload_at_ns);
        }
    }
}

/* False if the thread has already begun to leave. */
static bool give_order(sampling_thread *st, int order)
{
    for (int old = st->order; old != ORDER_LEAVING;) {
        if (atomic_compare_exchange_weak(&st->order, &old, order)) {
            wakeup_notify(&st->wake);
            return true;
        }
    }
    return false;
}

static bool wait_unless_stuck(sampling_thread *st)
{
    int64_t patience_ns = st->turns + 1 == st->stuck_in_turn ? 0 : PAUSE_WAIT_NS;
    bool has_ended = profiler_thread_join(&st->thread, clock_monotonic_ns() + patience_ns);
    st->stuck_in_turn = has_ended ? 0 : st->turns + 1;
    return has_ended;
}

int sampling_thread_resume(sampling_thread *st)
{
    if (st->is_dismissed || (st->thread.started && give_order(st, ORDER_RUN))) {
        return 0;
    }
    if (!wait_unless_stuck(st)) {
        return ETIMEDOUT;
    }
    st->order = ORDER_RUN;
    return profiler_thread_start(&st->thread, "ddprof-sampler", run, st);
}

void sampling_thread_pause(sampling_thread *st)
{
    if (!st->is_dismissed) {
        give_order(st, ORDER_PAUSE);
        wait_unless_stuck(st);
    }
}

void sampling_thread_abandon(sampling_thread *st)
{
    if (st->sampler != NULL) {
        sampler_abandon(st->sampler);
    }
}

void sampling_thread_flush(sampling_thread *st, int64_t deadline_ns)
{
    uint64_t ticket = ++st->flushes_asked;
    wakeup_notify(&st->wake);
    for (;;) {
        uint32_t rings = wakeup_count(&st->flushed);
        if (st->flushes_done >= ticket || st->is_over || clock_monotonic_ns() >= deadline_ns) {
            return;
        }
        wakeup_wait(&st->flushed, rings, deadline_ns);
    }
}

void sampling_thread_dismiss(sampling_thread *st, bool flush)
{
    st->is_dismissed = true;
    give_order(st, flush ? ORDER_CLOSE_AND_END : ORDER_END);
}

bool sampling_thread_join(sampling_thread *st, int64_t deadline_ns, window **last)
{
    bool has_ended = profiler_thread_join(&st->thread, deadline_ns);
    if (has_ended) {
        *last = st->last_window;
        sampler_free(atomic_exchange(&st->sampler, NULL)); /* if it was paused, or never began */
    } else {
        pthread_detach(st->thread.handle);
    }
    announce_end(st);
    return has_ended;
}

void sampling_thread_read_stats(const sampling_thread *st, sampler_counts *counts, int64_t *cpu_ns,
                                double *rate)
{
    *counts = (sampler_counts){st->ticks, st->samples, st->unreadable, st->overflowed};
    *cpu_ns = cpu_so_far(st);
    *rate = st->rate;
}
