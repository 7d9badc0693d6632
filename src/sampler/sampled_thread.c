#include "sampler/sampled_thread.h"

#include "base/private_heap.h"
#include "interp/thread_names.h"
#include "os/clock.h"
#include "os/self.h"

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

bool sampled_thread_update_name(sampled_thread *t, snapshot *snap, int64_t now_ns,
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

bool sampled_thread_begin(sampled_thread *t, const tick_state *tick, const threads_shared *shared,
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
    if (!sampled_thread_update_name(t, shared->reader->snap, tick->now.ns, state)) {
        return false;
    }
    int64_t before_ns = t->cpu_ns <= cpu_ns ? t->cpu_ns : 0; /* or else the id has been reused */
    t->has_begun = true;
    t->cpu_ns = cpu_ns;

    /* A C library's thread may be old, and have only just called into Python. */
    int64_t most_ns = tick_clock_ns(tick) - t->ran_at_ns;
    *used_ns = cpu_ns - before_ns < most_ns ? cpu_ns - before_ns : most_ns;
    if (t->jobs_charged_until_ns < cpu_ns - *used_ns) {
        t->jobs_charged_until_ns = cpu_ns - *used_ns;
    }
    return true;
}

void sampled_thread_record_own_samples(sampled_thread *t, window *win, uint64_t until_switches)
{
    self_sample *samples = BUFFER_ITEMS(t->unrecorded, self_sample);
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(t->unrecorded, self_sample); i++) {
        if (samples[i].context_switches <= until_switches) {
            stall_add_sample(&t->stall, win, &t->open, samples[i].row, samples[i].context_switches);
        } else {
            samples[kept++] = samples[i];
        }
    }
    t->unrecorded.size = kept * sizeof *samples;
}

void sampled_thread_describe_account(sampled_thread *t, window *win, threads_shared *shared)
{
    account_set_labels(&shared->accounts, t->account,
                       labels_of_thread(win, &t->labels, STATE_UNKNOWN));
}

void sampled_thread_flush(sampled_thread *t, tick_state *tick, threads_shared *shared, moment until)
{
    if (!t->has_begun) {
        t->open.charged_until = until;
        return;
    }
    sampled_thread_record_own_samples(t, tick->win, UINT64_MAX);
    open_sample_charge(&t->open, tick, until);
    stall_release_samples(&t->stall, tick->win, &t->open);
    open_sample_flush(&t->open, tick->win);
    if (t->account != ACCOUNT_NONE) { /* it may have been renamed */
        sampled_thread_describe_account(t, tick->win, shared);
    }
}

void sampled_thread_forget_window(sampled_thread *t)
{
    forget_labels(t);
    t->loop.prefix = (loop_prefix){.frames = t->loop.prefix.frames};
    t->account = ACCOUNT_NONE;
    if (t->jobs_charged_until_ns < t->cpu_ns) { /* the next window must not charge it again */
        t->jobs_charged_until_ns = t->cpu_ns;
    }
    thread_timer_sweep(&t->timer);
}

void sampled_thread_free(sampled_thread *t)
{
    thread_wait_end(&t->waiting);
    read_plan_free(&t->hints.plan);
    thread_timer_free(&t->timer);
    buffer_free(&t->unrecorded);
    buffer_free(&t->stall.held);
    private_free(t->loop.prefix.frames);
    private_free(t);
}
