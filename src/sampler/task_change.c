#include "sampler/task_change.h"

#include "base/clamp.h"
#include "os/clock.h"

static void date_change(task_change *c, moment seen_at, bool is_idle, moment now)
{
    c->seen_at = later_of(seen_at, c->task->moved_at);
    elapsed gap = time_between(c->seen_at, now);
    int64_t ticks = is_idle ? gap.tick / 2 : 0;
    c->changed_at =
        time_add(c->seen_at, (elapsed){ticks > 0 ? gap.ns / gap.tick * ticks : 0, ticks});
}

task_change task_change_of(sampled_task *t, task_page *page, bool is_idle, moment now)
{
    task_change c = {.task = t, .page = page, .frames_seen_at = page->frames_seen_at};
    date_change(&c, t->has_moved_in_place ? page->frames_seen_at : page->seen_at, is_idle, now);
    c.before = t->is_joining ? time_between(page->seen_at, t->moved_at) : (elapsed){0};
    /* A new task may end before the next visit, so nothing can be left to be made up later. If it
     * waits now, it stands for the whole time, even what it ran of it. If it runs, for none. */
    if (t->is_newborn) {
        elapsed ran = time_between(c.seen_at, t->charged_until);
        c.before = time_add(c.before, ran);
    }
    return c;
}

void task_change_date_by_frames(const visit *v, task_change *c)
{
    date_change(c, c->frames_seen_at, v->plan->is_idle, v->tick->now);
}

moment task_change_start_of_request(const sampled_task *t, const tick_state *tick, int64_t start_ns,
                                    int64_t most_ticks)
{
    elapsed gap = time_between(t->charged_until, tick->previous);
    int64_t tick_ns = gap.tick > 0 ? gap.ns / gap.tick : 0;
    if (tick_ns == 0) {
        return t->charged_until;
    }
    int64_t age_ns = tick->previous.ns + tick->frozen_ns - start_ns;
    int64_t ticks = clamp((age_ns + tick_ns) / tick_ns, 0, clamp(most_ticks, 0, gap.tick));
    return time_add(tick->previous, (elapsed){-ticks * tick_ns, -ticks});
}

/* Charges what the task was doing up to its change. */
static void end_state(task_visitor *visitor, tick_state *tick, const task_change *c, bool is_gone)
{
    sampled_task *t = c->task;
    if (!t->is_newborn) {
        if (t->state.found == FOUND_NOT_READ) {
            elapsed *lost = &visitor->lost[t->has_had_turns].length;
            *lost = time_add(*lost, time_between(t->charged_until, c->changed_at));
        }
        sampled_task_charge(t, tick, c->seen_at);
        sampled_task_estimate(t, tick, c->changed_at,
                              LABELS_WITHOUT_SPAN | (is_gone ? LABELS_WITHOUT_TASK : 0));
    }
    t->trigger = 0;
    t->state = (task_state){.found = is_gone ? FOUND_GONE : FOUND_NOT_READ};
}

void task_change_skip_tick(tick_state *tick, sampled_task *t, task_page *page)
{
    /* Charged any later, its last wait would lie on the timeline where it ran. */
    if (t->state.found == FOUND_AWAITING) {
        sampled_task_charge(t, tick, task_change_of(t, page, false, tick->now).seen_at);
    }
    t->charged_until = time_add(t->charged_until, time_between(tick->previous, tick->now));
}

void task_change_interrupt(task_visitor *visitor, tick_state *tick, sampled_task *t,
                           task_page *page, moment changed_at)
{
    task_change c = task_change_of(t, page, false, tick->now);
    c.changed_at = later_of(changed_at, c.changed_at);
    end_state(visitor, tick, &c, false);
}

void task_change_end(task_visitor *visitor, tick_state *tick, sampled_task *t, task_page *page,
                     bool is_idle)
{
    task_change c = task_change_of(t, page, is_idle, tick->now);
    end_state(visitor, tick, &c, true);
}

/* An idle task that has moved becomes active. This visit also stands for half of the time to the
 * next, as it would have done; otherwise brief wakes would get half of their due. Returns that
 * time, which the caller charges. */
static elapsed note_move(const visit *v, const task_change *c)
{
    sampled_task *t = c->task;
    t->moved_at = v->tick->now;
    t->awaited_lock = 0;
    t->holds_no_locks = t->is_in_cycle = t->is_inspected = false;
    t->has_woken = true;
    t->has_moved_in_place = false;
    t->has_had_turns |= !t->is_newborn;
    if (c->before.tick > 0 && c->before.tick <= UINT16_MAX) {
        t->overlap_us = (uint32_t)(c->before.ns / NS_PER_US);
        t->overlap_ticks = (uint16_t)c->before.tick;
    }
    elapsed old = time_between(c->seen_at, c->changed_at);
    elapsed new = time_between(c->changed_at, v->tick->now);
    return v->plan->is_closing ? (elapsed){0} : old.tick <= new.tick ? old : new;
}

void task_change_apply(const visit *v, const task_change *c, const task_reading *reading)
{
    sampled_task *t = c->task;
    tick_state *tick = v->tick;
    const task_state *state = &reading->state;
    bool is_same = t->state.found == state->found && t->state.stack == state->stack &&
                   t->state.labels == state->labels;
    bool is_first = t->state.found == FOUND_NOT_READ && !t->has_moved && state->found != FOUND_GONE;
    if (is_first) {
        t->state = *state;
    } else if (!is_same) {
        /* A new name may be that of a task which has just been born at this address. */
        bool has_new_name = t->state.name != 0 && state->name != t->state.name;
        bool has_new_span = state->span != 0 && state->span != t->state.span && !t->is_newborn;
        end_state(v->visitor, tick, c, state->found == FOUND_GONE);
        t->state = *state;
        if (has_new_name || has_new_span) {
            sampled_task_estimate(t, tick, tick->previous,
                                  LABELS_WITHOUT_SPAN | (has_new_name ? LABELS_WITHOUT_TASK : 0));
        }
    }
    /* A task that is read for the first time may be older than its request, and one that moves
     * between its probe and its read seems to have stood still. */
    if (reading->request_id != 0) {
        moment start = task_change_start_of_request(t, tick, reading->request_start_ns, INT64_MAX);
        sampled_task_estimate(t, tick, start, LABELS_WITHOUT_SPAN);
    }
    t->is_nameless = reading->is_nameless;
    if (t->has_moved && !(is_same && t->is_unsteady)) {
        t->stood_since = stood_clock(tick->now.ns);
    }
    if (t->has_moved) {
        elapsed ahead = note_move(v, c);
        elapsed before = task_advances_repay(&v->visitor->advances, state, c->before);
        task_state_estimate(state, tick, time_add(before, ahead));
        if (ahead.tick > 0) {
            sampled_task_charge(t, tick, tick->now);
            t->charged_until = time_add(t->charged_until, ahead);
        }
    }
    sampled_task_note_wait(t, reading);
    t->read_at = (uint32_t)tick->now.tick;
    t->is_unsteady = reading->is_unsteady;
    t->request = reading->has_context ? (uint32_t)reading->request_id : t->request;
    t->trigger = reading->readiness.trigger;
    c->page->may_have_triggers |= t->trigger != 0;
    t->has_moved = t->is_newborn = t->is_joining = false;
}

void task_change_postpone(const visit *v, const task_change *c)
{
    if (c->task->is_newborn && c->task->is_running) {
        c->task->charged_until = v->tick->now;
    }
    if (c->task->state.span != 0 && c->seen_at.tick < v->tick->previous.tick) {
        sampled_task_charge(c->task, v->tick, c->seen_at);
        sampled_task_estimate(c->task, v->tick, v->tick->now, LABELS_WITHOUT_SPAN);
    }
}

elapsed task_change_pass_on(const visit *v, const task_change *c)
{
    sampled_task *t = c->task;
    elapsed ahead = {0};
    if (t->has_moved) {
        end_state(v->visitor, v->tick, c, false);
        ahead = note_move(v, c);
        t->frames_checksum = 0;
        t->stood_since = stood_clock(v->tick->now.ns);
    }
    moment until = time_add(v->tick->now, ahead);
    elapsed owed = time_add(c->before, time_between(t->charged_until, until));
    t->charged_until = later_of(until, t->charged_until);
    t->has_moved = t->is_newborn = t->is_joining = false;
    return owed;
}
