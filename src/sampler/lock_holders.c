#include "sampler/lock_holders.h"

#include "os/sched.h"
#include "profile/window_read.h"
#include "sampler/lock_waiters.h"

enum {
    WAITERS_ASKED = 8
};

#define HOLDER_REMEMBERED_NS NS_PER_S

const lock_hold *lock_holder_of(const lock_holders *holders, uintptr_t lock)
{
    for (size_t i = hold_count(holders); i > 0; i--) {
        if (holds_of(holders)[i - 1].lock == lock) {
            return &holds_of(holders)[i - 1];
        }
    }
    return NULL;
}

/* Two can seem to hold one lock, if the first has moved since its last sample. */
bool lock_hold_counts(const lock_holders *holders, const lock_hold *hold,
                      const contended_lock *lock)
{
    return lock->holder_count == 1 || lock->wait.kind == WAIT_FOR_SEMAPHORE ||
           lock_holder_of(holders, hold->lock) == hold;
}

static void add_sample(window *win, const contended_lock *lock, stack_id stack, labels_id labels)
{
    window_add(
        win, GROUP_LOCKS,
        &(sample){.stack = stack, .labels = labels, .values[VALUE_LOCK_HOLD] = lock->weight_ns});
}

static stack_id with_leaf(window *win, stack_id stack, text marker)
{
    frame_id frames[MAX_FRAMES_LIMIT + 2] = {window_frame(win, &(frame_info){.name = marker})};
    size_t depth;
    const frame_id *rest = window_stack_at(win, stack, &depth);
    memcpy(frames + 1, rest, depth * sizeof *rest);
    return window_stack(win, frames, depth + 1);
}

/* A thread that has won a lock is still in its acquire() until it has a core and the GIL. One that
 * has had no core yet has not been polled, so the kernel is asked; but not at every tick for a lock
 * whose holder is never known. */
static const sampled_thread *find_winner(const sampler_tables *tables, const contended_lock *lock)
{
    const buffer *hot = &tables->threads->hot;
    bool is_usually_known = tables->tick->now.ns - lock->held_at_ns < HOLDER_REMEMBERED_NS;
    for (int asks_kernel = 0; asks_kernel <= is_usually_known; asks_kernel++) {
        for (size_t i = 0, asked = 0; i < thread_count(hot) && asked < WAITERS_ASKED; i++) {
            const sampled_thread *t = threads_in(hot)[i];
            if (t->waiting.lock != lock || !t->may_repeat) {
                continue;
            }
            asked += (size_t)asks_kernel;
            if (asks_kernel ? sched_state_of(t->labels.tid, &(uintptr_t){0}) == SCHED_RUNNABLE
                            : t->activity.state != STATE_BLOCKED) {
                return t;
            }
        }
    }
    return NULL;
}

static void charge_without_holder(const sampler_tables *tables, const contended_lock *lock)
{
    const tick_state *tick = tables->tick;
    const sampled_thread *winner = lock->thread_waiters > 0 ? find_winner(tables, lock) : NULL;
    if (winner != NULL) {
        add_sample(tick->win, lock,
                   with_leaf(tick->win, winner->open.current.stack, MARKER_LOCK_HANDOVER),
                   winner->open.current.labels);
        return;
    }
    snapshot *snap = tables->threads->shared.reader->snap;
    snapshot_reset(snap, false);
    bool is_free = lock->wait.is_for_rlock
                       ? rlock_owner(snap, lock->wait.object) == 0
                       : lock->thread_waiters == 0 && task_lock_is_free(snap, lock->wait.object);
    add_sample(tick->win, lock,
               marker_stack(tick->win, is_free ? MARKER_LOCK_HANDOVER : MARKER_UNKNOWN_HOLDER),
               labels_with_lock(tick->win, LABELS_NONE, lock_name(lock)));
}

static void charge_holders(const lock_holders *holders, const sampler_tables *tables,
                           contended_lock *const *due, size_t count)
{
    const tick_state *tick = tables->tick;
    for (size_t i = 0; i < hold_count(holders); i++) {
        const lock_hold *hold = &holds_of(holders)[i];
        const contended_lock *lock = wait_table_due_lock(tables->waits, hold->lock);
        if (lock != NULL && lock_hold_counts(holders, hold, lock)) {
            add_sample(tick->win, lock, hold->stack,
                       labels_with_lock(tick->win, hold->labels, lock_name(lock)));
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (due[i]->holder_count == 0) {
            charge_without_holder(tables, due[i]);
        }
    }
}

void lock_holders_tick(lock_holders *holders, const sampler_tables *tables, bool is_exhaustive)
{
    contended_lock *due[MAX_CONTENDED_LOCKS];
    size_t count = lock_waiters_tick(tables, is_exhaustive, due);
    if (count > 0) {
        holders_search(holders, tables, due, count, is_exhaustive);
        charge_holders(holders, tables, due, count);
    }
}

void lock_holders_forget_window(lock_holders *holders)
{
    for (size_t i = 0; i < hold_count(holders); i++) {
        holds_of(holders)[i].is_rendered = false;
    }
    holders->stack_findings.size = 0;
}

void lock_holders_free(lock_holders *holders)
{
    buffer_free(&holders->holds);
    buffer_free(&holders->stack_findings);
}
