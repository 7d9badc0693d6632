#include "sampler/thread_poll.h"

#include "base/clamp.h"
#include "base/hash.h"
#include "capture/running_task.h"
#include "os/clock.h"
#include "sampler/thread_cpu.h"

/* A thread is busy once it has used this many intervals of its timer, and has slept for less than a
 * quarter as long. */
enum {
    INTERVALS_UNTIL_BUSY = 10,
    WORK_PER_SLEEP = 4,
};

/* A GIL waiter's brief wakes do not move a coarse clock, but within this it has had its turn. */
#define COARSE_DOUBT_NS (90 * NS_PER_MS)

/* A thread has no labels until its first whole stack, so earlier ticks are recorded only now. */
static void record_unreadable_ticks(sampled_thread *t, tick_state *tick)
{
    int64_t ticks = tick->previous.tick - t->open.charged_until.tick;
    if (ticks > 0) {
        tick->unreadable += (uint64_t)ticks;
        open_sample_switch(&t->open, tick->win, marker_stack(tick->win, MARKER_UNREADABLE),
                           labels_of_thread(tick->win, &t->labels, STATE_UNKNOWN));
    }
}

/* Notes what the thread's suspended tasks take from it: its loop, base frames and origin. */
static void update_loop(sampled_thread *t, const threads_shared *shared,
                        const thread_capture *capture)
{
    running_loop *loop = &t->loop;
    const asyncio_layout *asyncio = shared->reader->asyncio;
    labels_set_origin(&t->labels, capture->origin);
    uintptr_t hub = capture->greenlets.thread.hub;
    uintptr_t address = capture->loop != 0 ? capture->loop : hub;
    bool changed = loop->address != address || loop->greenlets.hub != hub;
    t->ring = asyncio != NULL ? thread_task_ring(asyncio, &capture->thread) : 0;
    loop->address = address;
    loop->is_trio = capture->is_trio;
    loop->greenlets = hub != 0 ? capture->greenlets.thread : (greenlet_thread){0};
    if (address != 0) {
        /* Every step enters a context, so with no switch no suspended task has moved. */
        changed |= loop->context_switches != capture->thread.context_switches;
        loop->context_switches = capture->thread.context_switches;
    }
    if (capture->loop != 0 && !capture->is_outside_loop) {
        uint64_t base_hash = hash_mix(capture_loop_base_hash(capture),
                                      capture->origin != NULL ? capture->origin->hash : 0);
        changed |= render_loop_prefix(shared->renderer, capture, &loop->prefix) ||
                   loop->base_hash != base_hash;
        loop->base_hash = base_hash;
    }
    t->tasks_may_have_changed |= changed;
}

static bool is_busy(const sampled_thread *t, const threads_shared *shared)
{
    return shared->cpu_events != NULL &&
           t->busy_ns >= INTERVALS_UNTIL_BUSY * cpu_events_interval_ns(shared->cpu_events);
}

static void update_busy(sampled_thread *t, const tick_state *tick, const threads_shared *shared,
                        int64_t gained_ns)
{
    if (shared->cpu_events != NULL) {
        int64_t most_ns = 2 * cpu_events_interval_ns(shared->cpu_events) * INTERVALS_UNTIL_BUSY;
        int64_t slept_ns =
            t->activity.state == STATE_BLOCKED ? tick->now.ns - tick->previous.ns : 0;
        t->busy_ns = clamp(t->busy_ns + gained_ns - (WORK_PER_SLEEP * slept_ns), 0, most_ns);
    }
}

/* What a thread's clock has shown at this tick. */
typedef struct {
    int64_t gained_ns;
    int64_t weight_ns; /* of CPU, should it be seen on a core */
} cpu_gain;

static cpu_gain charge_cpu(sampled_thread *t, const tick_state *tick, threads_shared *shared,
                           int64_t gained_ns)
{
    /* A coarse clock seldom moves for short work, which must not lose its samples for that. */
    if (gained_ns < 0 || (gained_ns == 0 && shared->clocks_are_fine)) {
        return (cpu_gain){0};
    }
    thread_cpu_charge(t, tick->win, shared, gained_ns);
    timed_thread thread = {t->labels.tid, t->address, t->id};
    return (cpu_gain){gained_ns, thread_timer_update(&t->timer, shared->cpu_events, thread, tick,
                                                     gained_ns, is_busy(t, shared))};
}

/* Ends the open sample if need be, and gives this tick to the next. */
static void switch_sample(sampled_thread *t, tick_state *tick, const loop_step *step,
                          const sample *seen)
{
    thread_rest_add_estimate(&t->rest, &t->open, tick, seen);
    open_sample_charge(&t->open, tick, tick->previous); /* the ticks at which it was not read */
    labels_id labels = stall_note_step(&t->stall, tick, &t->open, step, seen->labels);
    open_sample_switch(&t->open, tick->win, seen->stack, labels);
    stall_hold_samples(&t->stall, &t->open);
    open_sample_add_cpu(&t->open, tick->win, seen->account, seen->values[VALUE_CPU_TIME]);
    open_sample_charge(&t->open, tick, tick->now);
}

/* Whether a thread whose coarse clock stands still may have stopped or started where it was. */
static bool may_have_new_state(const sampled_thread *t, const thread_capture *capture)
{
    return t->activity.has_state &&
           ((t->activity.state != STATE_BLOCKED && !t->activity.is_guess) ||
            thread_runs_python(&capture->thread, &capture->gil));
}

static void take_sample(sampled_thread *t, tick_state *tick, threads_shared *shared,
                        const thread_capture *capture, cpu_gain gain)
{
    window *win = tick->win;
    cpu_reading cpu = {t->cpu_ns, gain.gained_ns, tick->now.ns - tick->previous.ns};
    if (!shared->clocks_are_fine && cpu.gained_ns == 0 && may_have_new_state(t, capture)) {
        cpu.gained_ns = 1;
    }
    thread_activity_update(&t->activity, capture, cpu);
    if (t->activity.was_exposed) {
        thread_timer_forbid(&t->timer);
    }
    if (capture->thread.context_switches != t->context_switches) {
        t->context_switches = capture->thread.context_switches;
        t->busy_ns = 0;
    }
    /* With no context switch a task is still running, even if a torn read has lost its frames. */
    if (capture->task != NULL || capture->thread.context_switches != t->loop.context_switches) {
        t->loop.running_task = capture->task != NULL ? capture->task->ref : 0;
    }
    loop_step step = capture->step;
    labels_id labels;
    if (capture->stack != NULL) {
        update_loop(t, shared, capture);
        labels = labels_of_sample(win, &t->labels, t->activity.state, capture->task,
                                  capture->handles_exception, &capture->request);
        labels = thread_wait_update(&t->waiting, shared->waits, tick, shared->reader->snap, capture,
                                    &t->activity, labels);
    } else {
        tick->unreadable++;
        thread_wait_end(&t->waiting);
        t->tasks_may_have_changed |= t->loop.address != 0;
        labels = labels_of_thread(win, &t->labels, t->activity.state);
        /* With no context switch, an unreadable tick is still part of the step before it. */
        if (capture->thread.context_switches == t->stall.step.context_switches) {
            step = t->stall.step;
        }
    }
    sample seen = {.stack = render_thread(shared->renderer, capture, &t->loop.prefix),
                   .labels = labels};
    if (gain.weight_ns > 0 && thread_activity_is_on_cpu(&t->activity, &capture->gil, cpu)) {
        int64_t weight_ns =
            thread_timer_take_sighting(&t->timer, tick, t->labels.tid, t->cpu_ns, gain.weight_ns);
        if (weight_ns > 0) {
            seen.account = thread_cpu_account(t, win, shared, capture->job);
            seen.values[VALUE_CPU_TIME] = weight_ns;
        }
    }
    t->span = capture->request.span;
    t->request = capture->request.request;
    t->slow_at_ns = capture->request.request_start_ns +
                    endpoint_slow_after_ns(capture->request.request_endpoint);
    t->may_repeat = capture->stack != NULL;
    switch_sample(t, tick, &step, &seen);
}

/* Nothing is known of the thread at this tick, so what was known of its loop and tasks stands. */
static void take_unreadable_sample(sampled_thread *t, tick_state *tick, threads_shared *shared,
                                   cpu_gain gain)
{
    window *win = tick->win;
    tick->unreadable++;
    t->must_read = true;
    t->may_repeat = false;
    thread_wait_end(&t->waiting);
    t->activity.place = 0; /* its state must be found anew, even if its clock stands still */
    sample seen = {.stack = marker_stack(win, MARKER_UNREADABLE),
                   .labels = labels_of_thread(win, &t->labels, STATE_UNKNOWN)};
    if (gain.weight_ns > 0) {
        seen.account = thread_cpu_account(t, win, shared, (job_group){0});
        seen.values[VALUE_CPU_TIME] = gain.gained_ns;
    }
    /* A step that may have ended must not grow into a stall. */
    switch_sample(t, tick, &(loop_step){0}, &seen);
}

/* For a thread that ended before its name could be read. Dropping these would lose the last tens of
 * microseconds of every short thread. */
static void take_nameless_sample(sampled_thread *t, const tick_state *tick, threads_shared *shared,
                                 const thread_capture *capture)
{
    t->account = account_of_thread(&shared->accounts, t->id);
    if (t->account == ACCOUNT_NONE || !thread_runs_python(&capture->thread, &capture->gil)) {
        return;
    }
    window *win = tick->win;
    thread_labels nameless = {.by_state[STATE_RUNNING] = labels_of_state(win, STATE_RUNNING)};
    sample seen = {
        .stack = render_thread(shared->renderer, capture, NULL),
        .labels = labels_of_sample(win, &nameless, STATE_RUNNING, capture->task,
                                   capture->handles_exception, &capture->request),
        .values = {[VALUE_CPU_TIME] = tick->period_ns, [VALUE_CPU_SAMPLES] = 1},
        .account = t->account,
    };
    window_add(win, GROUP_TIME, &seen);
}

/* And, if it runs a loop, is still in the same step. */
static bool still_runs_python(const sampled_thread *t, const threads_shared *shared)
{
    thread_state now = {.address = t->address};
    gil_state gil;
    interpreter_peek(&(thread_list){0}, &gil);
    if (gil.enabled && t->loop.address == 0) {
        return thread_runs_python(&now, &gil);
    }
    snapshot_reset(shared->reader->snap, false);
    return thread_state_read_head(shared->reader->snap, t->address, &now) && now.id == t->id &&
           now.context_switches == t->context_switches && thread_runs_python(&now, &gil);
}

/* A copy of a moving stack often loses its leaf, so a busy thread's wall time goes to the stack
 * that it last saw itself. That lags by an interval, which shifts a long run but does not bias it.
 * A stack at rest, as in a wait or a call to C, is read, and so is a loop that is between steps. */
static bool repeat_self_sample(sampled_thread *t, tick_state *tick, threads_shared *shared,
                               cpu_gain gain)
{
    if (!t->may_repeat || !is_busy(t, shared) || gain.gained_ns == 0 || gain.weight_ns > 0 ||
        t->has_new_name || t->read_has_failed || t->latest.row.account == ACCOUNT_NONE ||
        t->latest.context_switches != t->context_switches ||
        !thread_timer_is_current(&t->timer, cpu_events_interval_ns(shared->cpu_events))) {
        return false;
    }
    if (!still_runs_python(t, shared)) {
        return false;
    }
    /* C code can sleep without letting go of the GIL. */
    bool has_never_paused = 10 * gain.gained_ns >= 9 * (tick->now.ns - tick->previous.ns);
    if (!has_never_paused && !thread_is_on_a_core(t->labels.tid, t->cpu_ns)) {
        return false;
    }
    t->activity.state = STATE_RUNNING;
    t->activity.place = t->span = t->request = 0;
    t->must_read = true;
    thread_wait_end(&t->waiting);
    if (t->latest.row.stack != t->open.current.stack) {
        thread_wait_note_move(&t->waiting, tick);
    }
    loop_step step = t->stall.step;
    switch_sample(t, tick, &step,
                  &(sample){.stack = t->latest.row.stack, .labels = t->latest.row.labels});
    return true;
}

static poll_result read_thread(sampled_thread *t, tick_state *tick, threads_shared *shared,
                               cpu_gain gain)
{
    thread_capture capture;
    capture_result result = capture_thread(shared->reader, t->address, t->id, &t->hints, &capture);
    if (result == CAPTURE_GONE) {
        return POLL_GONE;
    }
    if (result == CAPTURE_FAILED) {
        if (t->has_begun) {
            take_unreadable_sample(t, tick, shared, gain);
        }
        return gain.gained_ns > 0 ? POLL_RAN : POLL_IDLE;
    }
    thread_rest_note_read(&t->rest, &shared->reader->memory, &capture);
    bool has_frames = capture.stack != NULL && capture.stack->depth > 0;
    bool is_first = !t->has_begun;
    if (is_first && !has_frames) {
        t->open.charged_until = capture.stack != NULL ? tick->now : t->open.charged_until;
        return POLL_IDLE;
    }
    if (is_first) {
        /* A fork from C leaves the states of the parent's threads in the list. */
        bool is_alive = clock_thread_cpu_ns(capture.thread.tid, &(int64_t){0});
        /* If this fails it may not be gone: a greenlet that is starting has no frames either. */
        if (!is_alive || !sampled_thread_begin(t, tick, shared, &capture, &gain.gained_ns)) {
            take_nameless_sample(t, tick, shared, &capture);
            return is_alive ? POLL_IDLE : POLL_GONE;
        }
        gain = charge_cpu(t, tick, shared, gain.gained_ns);
        record_unreadable_ticks(t, tick);
    }
    if (t->has_new_name && has_frames) {
        sampled_thread_update_name(t, shared->reader->snap, tick->now.ns, &capture.thread);
    }
    sample before = t->open.current;
    bool may_compare = t->may_repeat; /* its ids are of this window */
    take_sample(t, tick, shared, &capture, gain);
    bool has_moved_unclocked =
        !shared->clocks_are_fine && may_compare &&
        (t->open.current.stack != before.stack || t->open.current.labels != before.labels);
    /* The first reading of its clock came after its stack, so it may have moved in between. And a
     * failed read must not stand for as long as the thread sleeps. */
    t->must_read = (is_first && gain.gained_ns > 0) || capture.stack == NULL;
    return gain.gained_ns > 0 || has_moved_unclocked ? POLL_RAN : POLL_IDLE;
}

/* For a thread whose clock has not moved. A coarse clock hides short work, but the thread must have
 * taken the GIL to change its stack. */
static bool has_slept_on(sampled_thread *t, const tick_state *tick, const threads_shared *shared,
                         const gil_state *gil)
{
    int64_t still_ns =
        tick->now.ns - t->ran_at_ns - (shared->clocks_are_fine ? 0 : COARSE_DOUBT_NS);
    if (thread_activity_expire_guess(&t->activity, still_ns, &shared->gil)) {
        return false;
    }
    return shared->clocks_are_fine ||
           (gil->enabled && gil->switches == t->gil_switches && gil->last_holder != t->address &&
            t->activity.state == STATE_BLOCKED);
}

poll_result thread_poll(sampled_thread *t, tick_state *tick, threads_shared *shared)
{
    cpu_gain gain = {0};
    if (t->has_begun) {
        int64_t cpu_ns;
        if (!clock_thread_cpu_ns(t->labels.tid, &cpu_ns) || cpu_ns < t->cpu_ns) {
            return POLL_GONE;
        }
        gain = charge_cpu(t, tick, shared, cpu_ns - t->cpu_ns);
        t->cpu_ns = cpu_ns;
    }
    gil_state gil = {0};
    if (!shared->clocks_are_fine) {
        interpreter_peek(&(thread_list){0}, &gil);
    }
    bool is_unchanged = t->has_begun && gain.gained_ns == 0 && !t->must_read &&
                        !t->read_has_failed && has_slept_on(t, tick, shared, &gil);
    t->gil_switches = gil.switches;
    uint64_t failures = snapshot_failures(shared->reader->snap);
    poll_result result = POLL_IDLE;
    if (repeat_self_sample(t, tick, shared, gain)) {
        result = POLL_RAN;
    } else if (!is_unchanged) {
        sampled_thread_record_own_samples(t, tick->win, t->stall.step.context_switches);
        result = read_thread(t, tick, shared, gain);
    }
    sampled_thread_record_own_samples(t, tick->win, UINT64_MAX);
    update_busy(t, tick, shared, gain.gained_ns);
    t->read_has_failed = snapshot_failures(shared->reader->snap) != failures;
    t->ran_at_ns = result == POLL_RAN ? tick->now.ns : t->ran_at_ns;
    if (result != POLL_GONE) {
        stall_check(&t->stall, tick, &t->open, shared->stall_threshold_ns, &shared->stalls);
    }
    return result;
}
