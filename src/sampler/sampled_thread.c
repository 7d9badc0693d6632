#include "sampler/sampled_thread.h"

#include "capture/observed_stack.h"
#include "interp/thread_names.h"
#include "os/clock.h"
#include "os/self.h"

#include <stdlib.h>

/* Fair sampling sees a thread run once per period's worth of its CPU. Ten periods without that mean
 * work that we cannot see, which must not be dumped on whatever we see next. */
enum {
    MAX_CARRIED_PERIODS = 10
};

#define NAME_TRUSTED_NS (10 * NS_PER_S)

static void forget_labels(sampled_thread *t)
{
    memset(t->labels.by_state, 0, sizeof t->labels.by_state);
    t->must_read = true;
}

/* Returns whether there is a name, and it is not the one that the thread has. */
static bool read_new_name(sampled_thread *t, const workbench *bench, short_name *name)
{
    const thread_labels *labels = &t->labels;
    bool is_main = t->object == 0 && thread_is_main(labels->tid);
    object_slot slot;
    bool is_named = thread_name_read(bench->snap, t->object, labels->ident, is_main, name, &slot);
    t->name_slot = is_named ? slot : (object_slot){0};
    t->named_at_ns = bench->now.ns;
    if (is_named && name->size > 0) {
        return !text_equal(name_text(name), name_text(&labels->name));
    }
    thread_name_invent(labels->tid, is_main, name);
    return labels->name.size == 0;
}

/* Just after its stack was seen. False if it has no frames by now: it may then have ended, and its
 * Thread be another's. */
static bool take_name(sampled_thread *t, workbench *bench, const thread_state *state)
{
    short_name name;
    if (read_new_name(t, bench, &name)) {
        if (t->object != 0 && !thread_still_has_frames(bench->snap, state)) {
            return false;
        }
        t->labels.name = name;
        forget_labels(t);
        bench->tasks_may_have_changed |= t->loop.address != 0;
    }
    t->has_new_name = false;
    return true;
}

void sampled_thread_check_name(sampled_thread *t, const workbench *bench)
{
    short_name name;
    t->has_new_name |= read_new_name(t, bench, &name);
    t->must_read |= t->has_new_name;
}

bool sampled_thread_may_be_renamed(const sampled_thread *t, const workbench *bench)
{
    /* The pointer alone can be the same for a new string, or be left behind by a dictionary that
     * has grown. So it speaks only for a thread that has not run, and only for so long. */
    return t->ran_at_ns >= t->named_at_ns || bench->now.ns - t->named_at_ns > NAME_TRUSTED_NS ||
           t->name_slot.place == 0 ||
           snapshot_word(bench->snap, t->name_slot.place, 0) != t->name_slot.value;
}

void sampled_thread_start_clock(sampled_thread *t, const thread_state *state)
{
    if (clock_thread_cpu_ns(state->tid, &t->cpu_ns)) {
        t->labels.tid = state->tid;
        t->ran_at_ns = 0; /* if it is asleep, it may as well have been for ever */
    }
}

void sampled_thread_leave_clock(const sampled_thread *t, thread_accounts *accounts)
{
    if (t->has_begun) {
        accounts->left_clocks[t->labels.tid % LEFT_CLOCKS] = (left_clock){t->labels.tid, t->cpu_ns};
    }
}

/* The first sight of a frame. *used_ns is the CPU that the thread has used so far on our watch.
 * False if its name has to wait for another sight. */
static bool begin(sampled_thread *t, workbench *bench, const thread_accounts *accounts,
                  const thread_state *state, int64_t *used_ns)
{
    if (t->labels.tid != state->tid) {
        const left_clock *left = &accounts->left_clocks[(uint32_t)state->tid % LEFT_CLOCKS];
        t->cpu_ns = left->tid == state->tid ? left->cpu_ns : 0;
    }
    t->labels.ident = state->ident;
    t->labels.tid = state->tid;
    t->object = thread_object_of(bench->stack);
    int64_t cpu_ns = t->cpu_ns;
    clock_thread_cpu_ns(state->tid, &cpu_ns);
    if (!take_name(t, bench, state)) {
        return false;
    }
    int64_t before_ns = t->cpu_ns <= cpu_ns ? t->cpu_ns : 0; /* its id has been given to another */
    t->has_begun = true;
    t->cpu_ns = cpu_ns;

    /* A C library's thread may be old, and have only just called into Python. */
    int64_t most_ns = clock_monotonic_ns() - t->ran_at_ns;
    *used_ns = cpu_ns - before_ns < most_ns ? cpu_ns - before_ns : most_ns;
    return true;
}

/* Until its first whole stack a thread has no labels, so the time before that has had to wait. */
static void own_up_to_torn_ticks(sampled_thread *t, workbench *bench)
{
    renderer *r = &bench->render;
    int64_t ticks = bench->previous.tick - t->time.charged_until.tick;
    if (ticks > 0) {
        bench->unreadable += (uint64_t)ticks;
        track_switch(r, &t->time, render_marker_stack(r, MARKER_UNREADABLE),
                     labels_of_thread(r->win, &t->labels, STATE_UNKNOWN));
    }
}

static void note_origin(sampled_thread *t, workbench *bench, const origin *from)
{
    uintptr_t before = t->labels.origin_task;
    labels_set_origin(&t->labels, from);
    bench->tasks_may_have_changed |= t->loop.address != 0 && before != t->labels.origin_task;
}

static void note_loop(sampled_thread *t, workbench *bench, const observation *seen)
{
    running_loop *loop = &t->loop;
    task_ring ring =
        bench->asyncio != NULL ? thread_task_ring(bench->asyncio, &seen->thread) : t->ring;
    bool changed = loop->address != seen->loop || ring.newest != t->ring.newest;
    t->ring = ring;
    loop->address = seen->loop;
    loop->running_task = seen->task != NULL ? seen->task->head.address : 0;
    loop->has_covered_tasks = seen->covers_its_maker;
    if (seen->loop != 0) {
        /* Every step enters a context, so with no switch no suspended task has moved. */
        changed |= loop->context_switches != seen->thread.context_switches;
        loop->context_switches = seen->thread.context_switches;
        render_loop_prefix(bench, seen);
        changed |= render_part(&bench->render, &loop->prefix);
    }
    bench->tasks_may_have_changed |= changed;
}

static void give_up_carried_cpu(sampled_thread *t, workbench *bench)
{
    if (t->carried_ns > 0) {
        renderer *r = &bench->render;
        window_add(r->win, GROUP_TIME,
                   &(sample){
                       .stack = render_marker_stack(r, MARKER_UNATTRIBUTED),
                       .labels = labels_of_thread(r->win, &t->labels, STATE_UNKNOWN),
                       .values[VALUE_CPU_TIME] = t->carried_ns,
                   });
        t->carried_ns = 0;
    }
}

static void charge_cpu(sampled_thread *t, workbench *bench, int64_t gained_ns)
{
    if (t->carried_ns > MAX_CARRIED_PERIODS * bench->period_ns) {
        give_up_carried_cpu(t, bench);
    }
    t->carried_ns += gained_ns;
    if (state_is_on_cpu(t->status.state) && gained_ns > 0) {
        t->time.open.values[VALUE_CPU_TIME] += t->carried_ns;
        t->time.open.values[VALUE_CPU_SAMPLES]++;
        t->carried_ns = 0;
    }
}

static void take_sample(sampled_thread *t, workbench *bench, const observation *seen,
                        bool has_stack, int64_t gained_ns)
{
    renderer *r = &bench->render;
    thread_status_update(&t->status, bench, seen, has_stack, t->cpu_ns, gained_ns);
    stack_id stack;
    labels_id labels;
    if (has_stack) {
        note_origin(t, bench, seen->origin);
        note_loop(t, bench, seen);
        stack = render_observation(bench, seen, &t->loop.prefix);
        labels = labels_of_sample(r->win, &t->labels, t->status.state, seen->task,
                                  seen->handles_exception, &seen->request);
    } else {
        bench->unreadable++;
        bench->tasks_may_have_changed |= t->loop.address != 0;
        t->loop.running_task = 0;
        stack = render_marker_stack(r, MARKER_UNREADABLE);
        labels = labels_of_thread(r->win, &t->labels, t->status.state);
    }
    track_charge(r, &t->time, bench->previous); /* the ticks at which it stood still */
    t->span = seen->request.span;
    /* With no context switched, an unreadable moment is still part of the step around it. */
    bool step_goes_on =
        !has_stack && seen->thread.context_switches == t->stalls.step.context_switches;
    loop_step step = step_goes_on ? t->stalls.step : seen->step;
    stall_watch_switch(&t->stalls, bench, &t->time, &step, stack, labels);
    track_charge(r, &t->time, bench->now);
    charge_cpu(t, bench, gained_ns);
}

static poll_result read_thread(sampled_thread *t, workbench *bench, thread_accounts *accounts,
                               int64_t gained_ns)
{
    observation seen;
    observation_result result = observe_thread(bench, t->address, t->id, &t->memory, &seen);
    bool has_stack = result == THREAD_SEEN;
    bool is_empty = has_stack && bench->stack->depth == 0;
    if (result == THREAD_GONE) {
        t->carried_ns += gained_ns;
        return POLL_GONE;
    }
    accounts->gil = seen.gil;
    accounts->list = seen.list;
    accounts->interpreter_read_at = bench->now.tick;
    if (!t->has_begun && (is_empty || !has_stack)) {
        t->time.charged_until = is_empty ? bench->now : t->time.charged_until;
        return POLL_STILL;
    }
    bool is_first = !t->has_begun;
    if (is_first) {
        /* A fork from C leaves the states of the parent's threads in the list. */
        if (!clock_thread_cpu_ns(seen.thread.tid, &(int64_t){0})) {
            return POLL_GONE;
        }
        /* Not gone for certain: a greenlet that is starting has no frames either. */
        if (!begin(t, bench, accounts, &seen.thread, &gained_ns)) {
            return POLL_STILL;
        }
        accounts->charged_cpu_ns += gained_ns;
        own_up_to_torn_ticks(t, bench);
    }
    if (t->has_new_name && has_stack && !is_empty) {
        take_name(t, bench, &seen.thread);
    }
    take_sample(t, bench, &seen, has_stack, gained_ns);
    /* Its clock was first read after its stack, so standing still from then on proves nothing. Nor
     * must a failed read last for as long as it sleeps. */
    t->must_read = (is_first && gained_ns > 0) || !has_stack;
    return gained_ns > 0 ? POLL_RAN : POLL_STILL;
}

poll_result sampled_thread_poll(sampled_thread *t, workbench *bench, thread_accounts *accounts)
{
    int64_t gained_ns = 0;
    if (t->has_begun) {
        int64_t cpu_ns;
        if (!clock_thread_cpu_ns(t->labels.tid, &cpu_ns) || cpu_ns < t->cpu_ns) {
            return POLL_GONE;
        }
        gained_ns = cpu_ns - t->cpu_ns;
        t->cpu_ns = cpu_ns;
        accounts->charged_cpu_ns += gained_ns;
    }
    bool is_unchanged =
        t->has_begun && gained_ns == 0 && accounts->clocks_are_fine && !t->must_read &&
        !thread_status_ripen(&t->status, bench->now.ns - t->ran_at_ns, &accounts->gil);
    poll_result result = is_unchanged ? POLL_STILL : read_thread(t, bench, accounts, gained_ns);
    t->ran_at_ns = result == POLL_RAN ? bench->now.ns : t->ran_at_ns;
    if (result != POLL_GONE) {
        stall_watch_tick(&t->stalls, bench, &t->time);
    }
    return result;
}

void sampled_thread_settle(sampled_thread *t, workbench *bench, moment until)
{
    if (t->has_begun) {
        track_charge(&bench->render, &t->time, until);
        stall_watch_release(&t->stalls, bench, &t->time);
        track_flush(&bench->render, &t->time);
        give_up_carried_cpu(t, bench);
    } else {
        t->time.charged_until = until;
    }
}

void sampled_thread_forget_window(sampled_thread *t)
{
    forget_labels(t);
    t->loop.prefix.depth = t->loop.prefix.omitted = 0;
}

void sampled_thread_free(sampled_thread *t)
{
    read_plan_free(&t->memory.plan);
    buffer_free(&t->stalls.held);
    free(t->loop.prefix.frames);
    free(t);
}
