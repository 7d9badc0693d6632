#include "sampler/task_visit.h"

#include "base/hash.h"
#include "os/clock.h"
#include "sampler/task_change.h"
#include "sampler/task_probes.h"

enum {
    KEPT_LIST_BYTES = 1 << 19,
};

/* A task that has not moved may wait this long for its own read, before others stand for it. */
#define UNREAD_PATIENCE_NS NS_PER_S

/* LISTS if the task needs no read. */
static read_list list_for(const visit *v, const sampled_task *t)
{
    if (t->state.found == FOUND_GONE) {
        return LISTS;
    }
    if (t->has_moved) {
        return is_young(v->tick, t->noted_at)     ? LIST_YOUNG
               : t->state.found != FOUND_NOT_READ ? LIST_MOVED
                                                  : LIST_MOVED_UNREAD;
    }
    if (t->state.found == FOUND_NOT_READ) {
        return LIST_UNREAD;
    }
    bool is_stale = (int32_t)((uint32_t)v->visitor->changed_at - t->read_at) > 0;
    /* A greenlet has no parents, and its frames are probed. All else that can change is its span.
     */
    bool can_change = ref_kind(t->ref) != KIND_GREENLET || t->state.span != 0;
    return t->fingerprint != 0 && is_stale && can_change ? LIST_STALE : LISTS;
}

static size_t most_reads(const visit_plan *plan, read_list list)
{
    return list == LIST_STALE    ? plan->rechecks
           : list == LIST_UNREAD ? plan->first_reads
                                 : plan->moved_reads;
}

static void list_candidates(const visit *v, task_page *page)
{
    page->has_moved = page->is_unread = false;
    for (size_t i = 0; i < page->count; i++) {
        sampled_task *t = &page->tasks[i];
        read_list list = list_for(v, t);
        page->has_moved |= list < LIST_UNREAD;
        page->is_unread |= list != LISTS;
        if (list >= LISTS || most_reads(v->plan, list) == 0) {
            continue;
        }
        task_change c = task_change_of(t, page, v->plan->is_idle, v->tick->now);
        if (is_charged(v, t)) {
            task_change_postpone(v, &c);
        } else {
            buffer_append(&v->visitor->lists[list], &c, sizeof c);
        }
    }
}

/* Brings a random `most` of the candidates to the front, and returns how many that is. */
static size_t choose(task_visitor *visitor, buffer *list, size_t most)
{
    task_change *all = BUFFER_ITEMS(*list, task_change);
    size_t count = BUFFER_COUNT(*list, task_change);
    for (size_t i = 0; count > most && i < most; i++) {
        size_t other = i + (random_next(&visitor->random) % (count - i));
        task_change chosen = all[other];
        all[other] = all[i];
        all[i] = chosen;
    }
    return count < most ? count : most;
}

static void share_out(task_visitor *visitor, const stand_in *all, size_t count, tick_state *tick,
                      elapsed length)
{
    int64_t weight_left = 0;
    for (size_t i = 0; i < count; i++) {
        weight_left += all[i].weight;
    }
    for (size_t i = 0; i < count; weight_left -= all[i++].weight) {
        double share = (double)all[i].weight / (double)weight_left;
        elapsed part = {(int64_t)((double)length.ns * share),
                        (int64_t)((double)length.tick * share)};
        task_state_estimate(&all[i].state, tick,
                            task_advances_repay(&visitor->advances, &all[i].state, part));
        length = time_add(length, (elapsed){-part.ns, -part.tick});
    }
}

/* One of the lists. Those before `chosen` are read. */
typedef struct {
    task_change *all;
    size_t count;
    size_t chosen;
    size_t first_state, state_count; /* in the visitor's `stand_ins` */
} read_group;

static task_reading reading_for(const visit *v, const sampled_task *t)
{
    task_visitor *visitor = v->visitor;
    bool is_first = t->state.found == FOUND_NOT_READ && !t->has_moved;
    bool is_nameless =
        is_first ? visitor->named++ >= MAX_NAMED_TASKS : t->is_nameless && !t->has_moved;
    v->tick->overflowed += is_first && is_nameless;
    return (task_reading){.task = t->ref, .is_nameless = is_nameless};
}

typedef struct {
    task_reading readings[TASKS_PER_BATCH];
    task_change *candidates[TASKS_PER_BATCH];
    read_group *groups[TASKS_PER_BATCH];
    size_t count;
} batch;

static void read_batch(const visit *v, batch *b)
{
    task_visitor *visitor = v->visitor;
    task_batch_read(&visitor->reader, v->tick->win, b->readings, b->count);
    for (size_t i = 0; i < b->count; i++) {
        task_change *c = b->candidates[i];
        if (b->readings[i].is_torn) {
            continue;
        }
        if (sampled_task_check_frames(c->task, b->readings[i].frames_checksum)) {
            task_change_date_by_frames(v, c);
        }
        /* It has not been ready for all the time that it went unread. */
        c->task->has_moved |=
            b->readings[i].readiness.is_ready && c->task->state.found == FOUND_NOT_READ;
        moment from = c->task->has_moved ? c->changed_at : c->task->charged_until;
        int64_t ticks = time_between(from, v->tick->now).tick + c->before.tick;
        stand_in seen = {b->readings[i].state, ticks > 0 ? ticks : 1};
        if (c->task->state.found == FOUND_NOT_READ && !c->task->has_moved) {
            lost_time *lost = &visitor->lost[c->task->has_had_turns];
            lost->stand_ins[lost->stand_ins_seen++ % STAND_INS] = (stand_in){seen.state, 1};
        }
        task_change_apply(v, c, &b->readings[i]);
        c->task = NULL;
        read_group *group = b->groups[i];
        if (group->state_count == 0) {
            group->first_state = BUFFER_COUNT(visitor->stand_ins, stand_in);
        }
        group->state_count += buffer_append(&visitor->stand_ins, &seen, sizeof seen);
    }
    b->count = 0;
}

/* Gives the time of the group's unread tasks to the stacks of those that were read. */
static void estimate_rest(const visit *v, const read_group *group)
{
    elapsed owed = {0};
    size_t torn = group->chosen - group->state_count;
    for (size_t i = 0; i < group->count; i++) {
        const task_change *c = &group->all[i];
        sampled_task *t = c->task;
        if (t == NULL) {
            continue;
        }
        /* One that was torn is more like its own last state than like other tasks. If it has none,
         * the next visit can read it, unless so many were torn that they had no retries. */
        bool can_be_read_later = !v->plan->is_closing && torn <= MOST_RETRIED;
        bool is_postponed =
            i < group->chosen && (t->state.found != FOUND_NOT_READ || can_be_read_later);
        bool has_stood_still =
            !t->has_moved && (v->plan->is_idle || (c->seen_at.tick >= v->visitor->changed_at &&
                                                   c->seen_at.tick >= v->visitor->busy_at));
        bool can_wait =
            !v->plan->is_closing &&
            (group->state_count == 0 ||
             (has_stood_still && v->tick->now.ns - t->charged_until.ns < UNREAD_PATIENCE_NS));
        if (is_postponed) {
            task_change_postpone(v, c);
        } else if (!can_wait) {
            owed = time_add(owed, task_change_pass_on(v, c));
        }
    }
    if (group->state_count > 0) {
        share_out(v->visitor, &BUFFER_ITEMS(v->visitor->stand_ins, stand_in)[group->first_state],
                  group->state_count, v->tick, owed);
    } else if (owed.tick > 0) {
        v->tick->unreadable += (uint64_t)owed.tick;
        task_time_add_marker(v->tick, MARKER_UNREADABLE, owed);
    }
}

static void estimate_lost(task_visitor *visitor, tick_state *tick)
{
    for (size_t i = 0; i < 2; i++) {
        lost_time *lost = &visitor->lost[i];
        size_t count = lost->stand_ins_seen < STAND_INS ? lost->stand_ins_seen : STAND_INS;
        if (count > 0 && lost->length.tick > 0) {
            share_out(visitor, lost->stand_ins, count, tick, lost->length);
            lost->length = (elapsed){0};
        }
    }
}

static void read_candidates(const visit *v)
{
    task_visitor *visitor = v->visitor;
    read_group groups[LISTS];
    batch b;
    b.count = visitor->stand_ins.size = 0;
    for (read_list list = 0; list < LISTS; list++) {
        buffer *all = &visitor->lists[list];
        read_group *group = &groups[list];
        *group = (read_group){.all = BUFFER_ITEMS(*all, task_change),
                              .count = BUFFER_COUNT(*all, task_change),
                              .chosen = choose(visitor, all, most_reads(v->plan, list))};
        for (size_t i = 0; i < group->chosen; i++) {
            b.readings[b.count] = reading_for(v, group->all[i].task);
            b.candidates[b.count] = &group->all[i];
            b.groups[b.count++] = group;
            if (b.count == TASKS_PER_BATCH) {
                read_batch(v, &b);
            }
        }
    }
    if (b.count > 0) {
        read_batch(v, &b);
    }
    for (read_list list = 0; list < LIST_STALE; list++) {
        estimate_rest(v, &groups[list]);
    }
    estimate_lost(visitor, v->tick);
}

visit_work task_visit(task_visitor *visitor, tick_state *tick, const visit_plan *plan)
{
    if (plan->page_count == 0) {
        return (visit_work){0};
    }
    visit v = {visitor, tick, plan};
    const int64_t *done = &visitor->reader.reader->memory.work;
    int64_t at_start = *done;
    visitor->reader.readiness.most_handles = plan->handles;
    visitor->reader.awaited = plan->is_slow ? &visitor->awaited : NULL;
    task_probes_take(&v);
    visit_work work = {.probes = *done - at_start};
    for (size_t i = 0; i < plan->page_count; i++) {
        task_page *page = plan->pages[i];
        page->was_examined = page->has_moved || (page->is_unread && plan->first_reads > 0);
        if (page->was_examined) {
            list_candidates(&v, page);
        }
        if (are_frames_due(&v, page) || page->frames_seen_at.tick >= visitor->changed_at) {
            page->lacks_checksums = false;
            page->frames_seen_at = tick->now;
        }
        page->seen_at = tick->now;
    }
    read_candidates(&v);
    for (read_list list = 0; list < LISTS; list++) {
        visitor->lists[list].size = 0;
        if (visitor->lists[list].capacity > KEPT_LIST_BYTES) {
            buffer_free(&visitor->lists[list]);
        }
    }
    work.reads = *done - at_start - work.probes;
    return work;
}

void task_visitor_close_window(task_visitor *visitor, tick_state *tick)
{
    estimate_lost(visitor, tick);
    for (size_t i = 0; i < 2; i++) {
        lost_time *lost = &visitor->lost[i];
        if (lost->length.tick > 0) {
            tick->overflowed++;
            task_time_add_marker(tick, MARKER_OVERFLOW, lost->length);
        }
        lost->length = (elapsed){0};
        lost->stand_ins_seen = 0;
    }
    visitor->named = 0;
    visitor->advances = (task_advances){0};
}

void task_visitor_free(task_visitor *visitor)
{
    task_loops_free(&visitor->reader.loops);
    readiness_free(&visitor->reader.readiness);
    read_plan_free(&visitor->reader.plan);
    for (read_list list = 0; list < LISTS; list++) {
        buffer_free(&visitor->lists[list]);
    }
    buffer_free(&visitor->stand_ins);
    buffer_free(&visitor->awaited);
}
