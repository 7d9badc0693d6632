#include "sampler/thread_wait.h"

#include "base/hash.h"

enum {
    MAX_PARKING_PLACES = 1024
};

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

/* With no GIL, a waiter first yields its core up to 40 times and counts as running meanwhile, which
 * on a busy machine can be all of a short wait. It looks like a thread that is just taking a free
 * lock. So it counts only inside a semaphore's wait, or where one has been seen asleep for it. */
static blocking_wait find_wait(wait_table *table, snapshot *snap, const thread_capture *capture,
                               const thread_activity *activity, text *name)
{
    addr_map *parked_at = &table->parked_at;
    bool rests = is_at_rest(activity);
    bool is_in_wait =
        !capture->gil.enabled && capture->stack->depth > 0 &&
        waiting_function_of(capture->stack->frames[0].at.code) == FUNCTION_WAITS_ON_CONDITION;
    if (!rests && !is_in_wait && addr_map_get(parked_at, activity->place | 1) == NULL) {
        return (blocking_wait){0};
    }
    blocking_wait wait =
        wait_of_thread(&table->reader, snap, &capture->thread, capture->stack, name);
    uint64_t key = hash_mix(activity->place, wait.object) | 1;
    if (!capture->gil.enabled && activity->state == STATE_BLOCKED && is_contention(&wait)) {
        if (parked_at->count >= MAX_PARKING_PLACES) {
            addr_map_clear(parked_at);
        }
        addr_map_put(parked_at, activity->place | 1, table);
        addr_map_put(parked_at, key, table);
    }
    return rests || (is_in_wait && wait.kind == WAIT_FOR_SEMAPHORE) ||
                   addr_map_get(parked_at, key) != NULL
               ? wait
               : (blocking_wait){0};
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
    own->wait = find_wait(table, snap, capture, activity, &name);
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
