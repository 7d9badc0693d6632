#include "sampler/thread_wait.h"

#include "base/hash.h"

void thread_wait_end(thread_wait *own)
{
    if (own->lock != NULL) {
        own->lock->thread_waiters--;
    }
    own->lock = NULL;
    own->wait = (blocking_wait){0};
    own->may_hold_locks = true;
    own->is_inspected = false;
}

void thread_wait_note_move(thread_wait *own, const tick_state *tick)
{
    own->position = 0;
    own->stood_since_ns = tick->now.ns;
    own->deadlock = 0;
}

static uint64_t position_of(const thread_capture *capture)
{
    uint64_t sum = capture->request.request_id + capture->thread.context_switches;
    for (size_t i = 0; i < capture->stack->depth; i++) {
        code_position at = capture->stack->frames[i].at;
        sum = (sum * 31) + at.code->address + (uint64_t)at.unit;
    }
    return hash_mix(0, sum) | 1;
}

/* The winner of a lock still waits, for the GIL or for a core, and its caller's clock says so too.
 */
static bool is_at_rest(const thread_activity *activity)
{
    return activity->state != STATE_RUNNING &&
           (activity->state != STATE_NATIVE || activity->awaits_core);
}

labels_id thread_wait_update(thread_wait *own, wait_table *table, const tick_state *tick,
                             snapshot *snap, const thread_capture *capture,
                             const thread_activity *activity, labels_id labels)
{
    uint64_t position = position_of(capture);
    if (position != own->position) {
        thread_wait_note_move(own, tick);
        own->position = position;
    }
    thread_wait_end(own);
    if (table == NULL) {
        return labels;
    }
    text name;
    own->may_hold_locks = may_hold_locks(frames_of_thread(capture->stack));
    if (is_at_rest(activity)) {
        own->wait = wait_of_thread(&table->reader, snap, &capture->thread, capture->stack, &name);
    }
    if (is_contention(&own->wait)) {
        own->has_waited = true;
        own->lock = wait_table_enter(table, &own->wait, name);
        if (own->lock != NULL) {
            own->lock->thread_waiters++;
        }
        labels = labels_with_lock(tick->win, labels, name);
    } else if (own->wait.kind != WAIT_NONE && !own->wait.has_timeout) {
        wait_table_note_joiner(table, capture->thread.address);
    }
    return labels_with_deadlock(tick->win, labels, own->deadlock);
}
