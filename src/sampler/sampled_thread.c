#include "sampler/sampled_thread.h"

#include "base/private_heap.h"
#include "interp/thread_names.h"
#include "os/clock.h"
#include "os/self.h"
#include "sampler/thread_cpu.h"

/* A thread is busy once it has used this many intervals of its timer, and has slept for less than a
 * quarter as long. */
enum {
    INTERVALS_UNTIL_BUSY = 10,
    WORK_PER_SLEEP = 4,
};

#define NAME_TRUSTED_NS (10 * NS_PER_S)

static void forget_labels(sampled_thread *t)
{
    memset(t->labels.by_state, 0, sizeof t->labels.by_state);
    t->latest = (self_sample){0};
    t->may_repeat = false;
    t->must_read = true;
}

/* Returns whether `name` differs from the one in the thread's labels. */
static bool read_new_name(sampled_thread *t, snapshot *snap, int64_t now_ns, short_name *name)
{
    const thread_labels *labels = &t->labels;
    bool is_main = t->object == 0 && thread_is_main(labels->tid);
    object_slot slot;
    bool is_named = thread_name_read(snap, t->object, labels->ident, is_main, name, &slot);
    t->name_slot = is_named ? slot : (object_slot){0};
    t->named_at_ns = now_ns;
    if (is_named && name->size > 0) {
        return !text_equal(name_text(name), name_text(&labels->name));
    }
    thread_name_default(labels->tid, is_main, name);
    return labels->name.size == 0;
}

/* Call just after its stack was read. False if a read failed, or if it has no frames by now: it may
 * have ended, and its Thread object's memory may belong to another. */
static bool update_name(sampled_thread *t, snapshot *snap, int64_t now_ns,
                        const thread_state *state)
{
    short_name name;
    uint64_t failures = snapshot_failures(snap);
    bool is_new = read_new_name(t, snap, now_ns, &name);
    if (snapshot_failures(snap) != failures) {
        return false;
    }
    if (is_new) {
        if (t->object != 0 && !thread_still_has_frames(snap, state)) {
            return false;
        }
        t->labels.name = name;
        forget_labels(t);
        t->tasks_may_have_changed |= t->loop.address != 0;
    }
    t->has_new_name = false;
    return true;
}

void sampled_thread_check_name(sampled_thread *t, snapshot *snap, int64_t now_ns)
{
    short_name name;
    t->has_new_name |= read_new_name(t, snap, now_ns, &name);
    t->must_read |= t->has_new_name;
}

bool sampled_thread_may_be_renamed(const sampled_thread *t, snapshot *snap, int64_t now_ns)
{
    /* An unchanged pointer is not proof: a new string may have the old address, or the dictionary
     * may have moved. So it is trusted only for a thread that has not run, and only for a while. */
    return t->ran_at_ns >= t->named_at_ns || now_ns - t->named_at_ns > NAME_TRUSTED_NS ||
           t->name_slot.place == 0 ||
           snapshot_word(snap, t->name_slot.place, 0) != t->name_slot.value;
}

void sampled_thread_start_clock(sampled_thread *t, const thread_state *state)
{
    if (clock_thread_cpu_ns(state->tid, &t->cpu_ns)) {
        t->labels.tid = state->tid;
        t->jobs_charged_until_ns = t->cpu_ns;
        t->ran_at_ns = 0; /* if it is asleep, treat it as having slept for long */
    }
}

void sampled_thread_save_clock(const sampled_thread *t, threads_shared *shared)
{
    if (t->has_begun) {
        shared->saved_clocks[t->labels.tid % SAVED_CLOCKS] =
            (saved_clock){t->labels.tid, t->cpu_ns};
    }
}

/* For the first time that it is seen with a frame. *used_ns is the CPU that it has used since
 * sampling began. False if its name could not be read yet. */
static bool begin(sampled_thread *t, const tick_state *tick, const threads_shared *shared,
                  const thread_capture *capture, int64_t *used_ns)
{
    const thread_state *state = &capture->thread;
    if (t->labels.tid != state->tid) {
        const saved_clock *saved = &shared->saved_clocks[(uint32_t)state->tid % SAVED_CLOCKS];
        t->cpu_ns = saved->tid == state->tid ? saved->cpu_ns : 0;
        thread_timer_note_birth(&t->timer, tick);
    }
    t->labels.ident = state->ident;
    t->labels.tid = state->tid;
    t->object = thread_object_of(capture->stack);
    int64_t cpu_ns = t->cpu_ns;
    clock_thread_cpu_ns(state->tid, &cpu_ns);
    if (!update_name(t, shared->reader->snap, tick->now.ns, state)) {
        return false;
    }
    int64_t before_ns = t->cpu_ns <= cpu_ns ? t->cpu_ns : 0; /* or else the id has been reused */
    t->has_begun = true;
    t->cpu_ns = cpu_ns;

    /* A C library's thread may be old, and have only just called into Python. */
    int64_t most_ns = clock_monotonic_ns() - t->ran_at_ns;
    *used_ns = cpu_ns - before_ns < most_ns ? cpu_ns - before_ns : most_ns;
    return true;
}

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
    uintptr_t old_origin = t->labels.origin_task;
    labels_set_origin(&t->labels, capture->origin);
    task_ring ring = asyncio != NULL ? thread_task_ring(asyncio, &capture->thread) : t->ring;
    bool changed = loop->address != capture->loop || ring.newest != t->ring.newest ||
                   (loop->address != 0 && old_origin != t->labels.origin_task);
    t->ring = ring;
    loop->address = capture->loop;
    if (capture->loop != 0) {
        /* Every step enters a context, so with no switch no suspended task has moved. */
        changed |= loop->context_switches != capture->thread.context_switches;
        loop->context_switches = capture->thread.context_switches;
        changed |= render_loop_prefix(shared->renderer, capture, &loop->prefix);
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
        int64_t busy_ns = t->busy_ns + gained_ns - (WORK_PER_SLEEP * slept_ns);
        t->busy_ns = busy_ns < 0 ? 0 : busy_ns > most_ns ? most_ns : busy_ns;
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
    if (gained_ns <= 0) {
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
    open_sample_charge(&t->open, tick, tick->previous); /* the ticks at which it was not read */
    labels_id labels = stall_note_step(&t->stall, tick->win, &t->open, step, seen->labels);
    open_sample_switch(&t->open, tick->win, seen->stack, labels);
    stall_hold_samples(&t->stall, &t->open);
    open_sample_add_cpu(&t->open, tick->win, seen->account, seen->values[VALUE_CPU_TIME]);
    open_sample_charge(&t->open, tick, tick->now);
}

static void take_sample(sampled_thread *t, tick_state *tick, threads_shared *shared,
                        const thread_capture *capture, cpu_gain gain)
{
    window *win = tick->win;
    cpu_reading cpu = {t->cpu_ns, gain.gained_ns, tick->now.ns - tick->previous.ns};
    thread_activity_update(&t->activity, capture, cpu);
    if (capture->thread.context_switches != t->context_switches) {
        t->context_switches = capture->thread.context_switches;
        t->busy_ns = 0;
    }
    /* With no context switch a task is still running, even if a torn read has lost its frames. */
    if (capture->task != NULL || capture->thread.context_switches != t->loop.context_switches) {
        t->loop.running_task = capture->task != NULL ? capture->task->head.address : 0;
        t->loop.runs_eager_task = capture->is_eager_task;
    }
    loop_step step = capture->step;
    labels_id labels;
    if (capture->stack != NULL) {
        update_loop(t, shared, capture);
        labels = labels_of_sample(win, &t->labels, t->activity.state, capture->task,
                                  capture->handles_exception, &capture->request);
    } else {
        tick->unreadable++;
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
        seen.account = thread_cpu_account(t, win, shared, capture->job);
        seen.values[VALUE_CPU_TIME] = gain.weight_ns;
    }
    t->span = capture->request.span;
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

/* A copy of a moving stack often loses its leaf, so a busy thread's wall time goes to the stack
 * that it last saw itself. That lags by an interval, which shifts a long run but does not bias it.
 * A stack at rest, as in a wait or a call to C, is read, and so is a loop that is between steps. */
static bool repeat_self_sample(sampled_thread *t, tick_state *tick, threads_shared *shared,
                               cpu_gain gain)
{
    if (!t->may_repeat || !is_busy(t, shared) || gain.gained_ns == 0 || gain.weight_ns > 0 || t->has_new_name ||
        t->read_has_failed || t->latest.row.account == ACCOUNT_NONE ||
        t->latest.context_switches != t->context_switches ||
        !thread_timer_is_current(&t->timer, cpu_events_interval_ns(shared->cpu_events))) {
        return false;
    }
    thread_state now;
    const asyncio_layout *asyncio = shared->reader->asyncio;
    if (!interpreter_read_with_thread(shared->reader->snap, t->address, &shared->list, &shared->gil,
                                      &now) ||
        now.id != t->id || now.context_switches != t->context_switches ||
        !thread_runs_python(&now, &shared->gil) ||
        (asyncio != NULL && thread_task_ring(asyncio, &now).newest != t->ring.newest)) {
        return false;
    }
    /* C code can sleep without letting go of the GIL. */
    bool has_never_paused = 10 * gain.gained_ns >= 9 * (tick->now.ns - tick->previous.ns);
    if (!has_never_paused && !thread_is_on_a_core(t->labels.tid, t->cpu_ns)) {
        return false;
    }
    shared->interpreter_read_at = tick->now.tick;
    t->activity.state = STATE_RUNNING;
    t->activity.place = t->span = 0;
    t->must_read = true;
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
    shared->gil = capture.gil;
    shared->list = capture.list;
    shared->interpreter_read_at = tick->now.tick;
    bool has_frames = capture.stack != NULL && capture.stack->depth > 0;
    bool is_first = !t->has_begun;
    if (is_first && !has_frames) {
        t->open.charged_until = capture.stack != NULL ? tick->now : t->open.charged_until;
        return POLL_IDLE;
    }
    if (is_first) {
        /* A fork from C leaves the states of the parent's threads in the list. */
        if (!clock_thread_cpu_ns(capture.thread.tid, &(int64_t){0})) {
            return POLL_GONE;
        }
        /* If this fails it may not be gone: a greenlet that is starting has no frames either. */
        if (!begin(t, tick, shared, &capture, &gain.gained_ns)) {
            return POLL_IDLE;
        }
        gain = charge_cpu(t, tick, shared, gain.gained_ns);
        record_unreadable_ticks(t, tick);
    }
    if (t->has_new_name && has_frames) {
        update_name(t, shared->reader->snap, tick->now.ns, &capture.thread);
    }
    take_sample(t, tick, shared, &capture, gain);
    /* The first reading of its clock came after its stack, so it may have moved in between. And a
     * failed read must not stand for as long as the thread sleeps. */
    t->must_read = (is_first && gain.gained_ns > 0) || capture.stack == NULL;
    return gain.gained_ns > 0 ? POLL_RAN : POLL_IDLE;
}

poll_result sampled_thread_poll(sampled_thread *t, tick_state *tick, threads_shared *shared)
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
    bool is_unchanged =
        t->has_begun && gain.gained_ns == 0 && shared->clocks_are_fine && !t->must_read &&
        !t->read_has_failed &&
        !thread_activity_expire_guess(&t->activity, tick->now.ns - t->ran_at_ns, &shared->gil);
    uint64_t failures = snapshot_failures(shared->reader->snap);
    poll_result result = POLL_IDLE;
    if (repeat_self_sample(t, tick, shared, gain)) {
        result = POLL_RAN;
    } else if (!is_unchanged) {
        thread_cpu_record_samples(t, tick->win, t->stall.step.context_switches);
        result = read_thread(t, tick, shared, gain);
    }
    thread_cpu_record_samples(t, tick->win, UINT64_MAX);
    update_busy(t, tick, shared, gain.gained_ns);
    t->read_has_failed = snapshot_failures(shared->reader->snap) != failures;
    t->ran_at_ns = result == POLL_RAN ? tick->now.ns : t->ran_at_ns;
    if (result != POLL_GONE) {
        stall_check(&t->stall, tick, &t->open, shared->stall_threshold_ns, &shared->stalls);
    }
    return result;
}

void sampled_thread_flush(sampled_thread *t, tick_state *tick, threads_shared *shared, moment until)
{
    if (!t->has_begun) {
        t->open.charged_until = until;
        return;
    }
    thread_cpu_record_samples(t, tick->win, UINT64_MAX);
    open_sample_charge(&t->open, tick, until);
    stall_release_samples(&t->stall, tick->win, &t->open);
    open_sample_flush(&t->open, tick->win);
    if (t->account != ACCOUNT_NONE) { /* it may have been renamed */
        account_set_labels(&shared->accounts, t->account,
                           labels_of_thread(tick->win, &t->labels, STATE_UNKNOWN));
    }
}

void sampled_thread_forget_window(sampled_thread *t)
{
    forget_labels(t);
    t->loop.prefix.depth = t->loop.prefix.omitted = 0;
    t->account = ACCOUNT_NONE;
    thread_timer_sweep(&t->timer);
}

void sampled_thread_free(sampled_thread *t)
{
    read_plan_free(&t->hints.plan);
    thread_timer_free(&t->timer);
    buffer_free(&t->unrecorded);
    buffer_free(&t->stall.held);
    private_free(t->loop.prefix.frames);
    private_free(t);
}
