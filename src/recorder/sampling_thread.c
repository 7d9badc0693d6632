#include "recorder/sampling_thread.h"

#include "base/log.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/self.h"
#include "os/sigterm.h"

static int64_t threads_cpu_ns(const sampling_thread *st)
{
    int32_t tid = st->clock_tid;
    int64_t base_ns = st->clock_base_ns;
    int64_t cpu_ns;
    return clock_thread_cpu_ns(tid, &cpu_ns) && tid == st->clock_tid ? base_ns + cpu_ns
                                                                     : st->ended_cpu_ns;
}

static int64_t cpu_so_far(const sampling_thread *st)
{
    return threads_cpu_ns(st) + st->handlers_ns;
}

static void publish_stats(sampling_thread *st)
{
    sampler_counts counts = sampler_count(st->sampler);
    atomic_store_explicit(&st->ticks, counts.ticks, memory_order_relaxed);
    atomic_store_explicit(&st->samples, counts.samples, memory_order_relaxed);
    atomic_store_explicit(&st->unreadable, counts.unreadable, memory_order_relaxed);
    atomic_store_explicit(&st->overflowed, counts.overflowed, memory_order_relaxed);
    atomic_store_explicit(&st->handlers_ns, counts.handlers_ns, memory_order_relaxed);
    atomic_store_explicit(&st->rate, st->pacer.measured_rate, memory_order_relaxed);
}

static void submit_window(sampling_thread *st, int64_t now_ns)
{
    window *win = sampler_close_window(st->sampler, cpu_so_far(st), false);
    if (win != NULL) {
        exporter_submit(st->exporter, win);
        checkpoint_timer_restart(&st->checkpoints, now_ns);
    }
    bool was_due = st->upload_at_ns <= now_ns && st->upload_at_ns + st->upload_interval_ns > now_ns;
    st->upload_at_ns = (was_due ? st->upload_at_ns : now_ns) + st->upload_interval_ns;
}

/* gVisor's CPU clocks also miss much of what its system calls cost, which their duration shows. */
static int64_t cost_so_far(const sampling_thread *st)
{
    int64_t cpu_ns = cpu_so_far(st);
    return st->pacer.is_coarse && st->ticks_took_ns > cpu_ns ? st->ticks_took_ns : cpu_ns;
}

static void take_tick(sampling_thread *st, int64_t start_ns)
{
    static log_limiter limiter;
    if (sampler_tick(st->sampler, st->pacer.period_ns)) {
        int64_t now_ns = clock_monotonic_ns();
        st->ticks_took_ns += now_ns - start_ns;
        pacer_advance(&st->pacer, now_ns,
                      pacer_needs_cpu(&st->pacer, now_ns) ? cost_so_far(st) : 0);
        return;
    }
    log_message(
        LOG_WARNING, &limiter,
        "sampling has ended: a sandbox now refuses both process_vm_readv and /proc/self/mem");
    st->pacer.deadline_ns = INT64_MAX;
    st->pacer.measured_rate = 0;
}

static void submit_checkpoint(sampling_thread *st, int64_t now_ns)
{
    checkpoint_submit(&st->checkpoints, sampler_checkpoint(st->sampler, cpu_so_far(st)), now_ns);
}

static void begin(void *owner)
{
    sampling_thread *st = owner;
    st->clock_base_ns = st->ended_cpu_ns;
    st->clock_tid = thread_native_id();
    if (!st->shares_descriptors) {
        descriptors_make_private();
    }
    sampler_adopt(st->sampler);
}

static void answer(sampling_thread *st)
{
    if (st->wants_census) {
        census_free(atomic_exchange(&st->census, sampler_take_census(st->sampler)));
        st->wants_census = false;
        wakeup_notify(&st->flushed);
    }
    window_kind kind = st->wants_window;
    if (kind != WINDOW_NONE) {
        st->window = kind == WINDOW_CLOSED
                         ? sampler_close_window(st->sampler, cpu_so_far(st), false)
                         : sampler_checkpoint(st->sampler, cpu_so_far(st));
        st->wants_window = WINDOW_NONE;
        wakeup_notify(&st->flushed);
    }
}

static int64_t step(void *owner)
{
    sampling_thread *st = owner;
    answer(st);
    uint64_t asked = st->flushes_asked;
    int64_t now_ns = clock_monotonic_ns();
    if (asked != st->flushes_done || now_ns >= st->upload_at_ns) {
        if (st->upload_interval_ns > 0) {
            submit_window(st, now_ns);
        } else {
            sampler_tick(st->sampler, st->pacer.period_ns); /* an extra one, for the flush */
            submit_checkpoint(st, now_ns);
        }
        publish_stats(st);
        st->flushes_done = asked;
        wakeup_notify(&st->flushed);
    } else if (now_ns >= st->pacer.deadline_ns) {
        take_tick(st, now_ns);
        sigterm_watch(); /* nothing tells us when C code sets a handler */
        /* A checkpoint takes no tick of its own: those would come at fixed intervals, a bias. */
        if (checkpoint_is_due(&st->checkpoints, now_ns, st->pacer.deadline_ns)) {
            submit_checkpoint(st, now_ns);
        }
        publish_stats(st);
    }
    if (st->thread.follower != NULL && log_has_postponed()) {
        pausable_thread_wake(st->thread.follower);
    }
    int64_t frozen_ns = sampler_frozen_ns(st->sampler);
    if (frozen_ns != st->frozen_ns) {
        st->frozen_ns = frozen_ns;
        pacer_resume(&st->pacer, clock_monotonic_ns());
    }
    return st->pacer.deadline_ns < st->upload_at_ns ? st->pacer.deadline_ns : st->upload_at_ns;
}

static void announce_end(sampling_thread *st)
{
    st->is_over = true;
    wakeup_notify(&st->flushed);
}

/* The last window is closed here, because the thread that waits for it may be in a signal handler
 * that has interrupted malloc(), or that has interrupted the wait itself. */
static void end(void *owner, bool is_stop)
{
    sampling_thread *st = owner;
    window *last = is_stop && st->flushes_at_stop
                       ? sampler_close_window(st->sampler, cpu_so_far(st), true)
                       : NULL;
    if (last != NULL && st->exporter != NULL) {
        exporter_submit(st->exporter, last);
    } else {
        st->last_window = last;
    }
    publish_stats(st);
    st->ended_cpu_ns = threads_cpu_ns(st);
    st->clock_tid = 0;
    if (is_stop) {
        announce_end(st);
        sampler_free(atomic_exchange(&st->sampler, NULL));
    }
}

void sampling_thread_init(sampling_thread *st, sampler *s, exporter *exp, pace wanted,
                          int64_t upload_interval_ns, bool is_forked)
{
    static const pausable_work sampling = {
        .thread_name = "ddprof-sampler", .begin = begin, .step = step, .end = end};
    int64_t now_ns = clock_monotonic_ns();
    st->thread = (pausable_thread){
        .work = &sampling, .owner = st, .follower = exp != NULL ? exporter_thread(exp) : NULL};
    st->sampler = s;
    st->exporter = exp;
    st->upload_interval_ns = upload_interval_ns;
    st->upload_at_ns = upload_interval_ns > 0 ? now_ns + upload_interval_ns : INT64_MAX;
    st->checkpoints = checkpoint_timer_start(exp, upload_interval_ns == 0, is_forked, now_ns);
    pacer_start(&st->pacer, wanted, !clock_cpu_is_fine(), now_ns);
}

void sampling_thread_abandon(sampling_thread *st)
{
    if (st->sampler != NULL) {
        sampler_abandon(st->sampler);
    }
}

uint64_t sampling_thread_flush(sampling_thread *st)
{
    uint64_t ticket = ++st->flushes_asked;
    pausable_thread_wake(&st->thread);
    return ticket;
}

static bool is_flushed(const sampling_thread *st, uint64_t ticket)
{
    return st->flushes_done >= ticket || st->is_over;
}

bool sampling_thread_wait(sampling_thread *st, uint64_t ticket, int64_t deadline_ns)
{
    WAKEUP_WAIT_UNTIL(&st->flushed, is_flushed(st, ticket), deadline_ns);
    return is_flushed(st, ticket);
}

census *sampling_thread_take_census(sampling_thread *st, int64_t deadline_ns)
{
    census_free(atomic_exchange(&st->census, NULL)); /* one that came too late is out of date */
    st->wants_census = true;
    pausable_thread_wake(&st->thread);
    WAKEUP_WAIT_UNTIL(&st->flushed, !st->wants_census || st->is_over, deadline_ns);
    return atomic_exchange(&st->census, NULL);
}

window *sampling_thread_take_window(sampling_thread *st, window_kind kind, int64_t deadline_ns)
{
    if (st->wants_window == WINDOW_NONE && st->window == NULL) {
        st->wants_window = kind;
        pausable_thread_wake(&st->thread);
    }
    WAKEUP_WAIT_UNTIL(&st->flushed, st->wants_window == WINDOW_NONE || st->is_over, deadline_ns);
    return st->wants_window == WINDOW_NONE ? atomic_exchange(&st->window, NULL) : NULL;
}

void sampling_thread_free_answers(sampling_thread *st)
{
    census_free(atomic_exchange(&st->census, NULL));
    window_free(atomic_exchange(&st->window, NULL));
}

void sampling_thread_stop(sampling_thread *st, bool flush)
{
    st->flushes_at_stop = flush;
    pausable_thread_stop(&st->thread);
}

bool sampling_thread_join(sampling_thread *st, int64_t deadline_ns, window **last)
{
    bool has_ended = pausable_thread_join(&st->thread, deadline_ns);
    if (has_ended) {
        *last = st->last_window;
        sampler_free(atomic_exchange(&st->sampler, NULL)); /* if it was paused, or never began */
    }
    announce_end(st);
    return has_ended;
}

void sampling_thread_read_stats(const sampling_thread *st, sampler_counts *counts, int64_t *cpu_ns,
                                double *rate)
{
    *counts =
        (sampler_counts){st->ticks, st->samples, st->unreadable, st->overflowed, st->handlers_ns};
    *cpu_ns = cpu_so_far(st);
    *rate = st->rate;
}
