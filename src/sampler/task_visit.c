#include "sampler/task_visit.h"

#include "base/hash.h"
#include "interp/tasks/task_kinds.h"
#include "os/clock.h"

enum {
    PAGES_PER_FETCH = 32,
    KEPT_LIST_BYTES = 1 << 19,
};

/* A task that has not moved may wait this long for its own read, before others stand for it. */
#define UNREAD_PATIENCE_NS NS_PER_S
#define YOUNG_NS (100 * NS_PER_MS)

typedef struct {
    sampled_task *task;
    moment seen_at;    /* until when it is known to have been as we have it */
    moment changed_at; /* from when it is taken to be as it is now */
    elapsed before;    /* the part of an active visit's time before the task was active, or alive */
} candidate;

typedef struct {
    task_visitor *visitor;
    tick_state *tick;
    const visit_plan *plan;
} visit;

static candidate candidate_of(sampled_task *t, const task_page *page, bool is_idle, moment now)
{
    candidate c = {.task = t, .seen_at = later_of(page->seen_at, t->moved_at)};
    elapsed gap = time_between(c.seen_at, now);
    int64_t ticks = is_idle ? gap.tick / 2 : 0;
    c.changed_at = time_add(c.seen_at, (elapsed){ticks > 0 ? gap.ns / gap.tick * ticks : 0, ticks});
    c.before = t->is_joining ? time_between(page->seen_at, t->moved_at) : (elapsed){0};
    return c;
}

/* Charges what the task was doing up to its change. */
static void end_state(task_visitor *visitor, tick_state *tick, const candidate *c, bool is_gone)
{
    sampled_task *t = c->task;
    if (!t->is_newborn) {
        if (t->state.found == FOUND_NOT_READ) {
            visitor->lost = time_add(visitor->lost, time_between(t->charged_until, c->changed_at));
        }
        sampled_task_charge(t, tick, c->seen_at);
        sampled_task_estimate(t, tick, c->changed_at,
                              LABELS_WITHOUT_SPAN | (is_gone ? LABELS_WITHOUT_TASK : 0));
    }
    t->state = (task_state){.found = is_gone ? FOUND_GONE : FOUND_NOT_READ};
}

void task_visit_end(task_visitor *visitor, tick_state *tick, sampled_task *t, const task_page *page,
                    bool is_idle)
{
    candidate c = candidate_of(t, page, is_idle, tick->now);
    end_state(visitor, tick, &c, true);
}

/* An idle task that has moved becomes active. This visit also stands for half of the time to the
 * next, as it would have done; otherwise brief wakes would get half of their due. Returns that
 * time, which the caller charges. */
static elapsed note_move(const visit *v, const candidate *c)
{
    sampled_task *t = c->task;
    t->moved_at = v->tick->now;
    t->has_woken = true;
    if (c->before.tick > 0 && c->before.tick <= UINT16_MAX) {
        t->overlap_us = (uint32_t)(c->before.ns / NS_PER_US);
        t->overlap_ticks = (uint16_t)c->before.tick;
    }
    return v->plan->is_closing ? (elapsed){0} : time_between(c->seen_at, c->changed_at);
}

static void take_state(const visit *v, const candidate *c, const task_reading *reading)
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
    t->is_nameless = reading->is_nameless;
    if (t->has_moved) {
        elapsed ahead = note_move(v, c);
        task_state_estimate(state, tick, time_add(c->before, ahead));
        if (ahead.tick > 0) {
            sampled_task_charge(t, tick, tick->now);
            t->charged_until = time_add(t->charged_until, ahead);
        }
    }
    t->read_at = (uint32_t)tick->now.tick;
    t->is_unsteady = reading->is_unsteady;
    t->has_moved = t->is_newborn = t->is_joining = t->was_torn = false;
}

/* For a task that is running, or was torn. Its last state stands for the time since, though the
 * span may be long over. */
static void extend_state(const visit *v, const candidate *c)
{
    if (c->task->state.span != 0 && c->seen_at.tick < v->tick->previous.tick) {
        sampled_task_charge(c->task, v->tick, c->seen_at);
        sampled_task_estimate(c->task, v->tick, v->tick->now, LABELS_WITHOUT_SPAN);
    }
}

/* For a task that is not read. Returns the time that others must stand for. */
static elapsed pass_on(const visit *v, const candidate *c)
{
    sampled_task *t = c->task;
    elapsed ahead = {0};
    if (t->has_moved) {
        end_state(v->visitor, v->tick, c, false);
        ahead = note_move(v, c);
    }
    moment until = time_add(v->tick->now, ahead);
    elapsed owed = time_add(c->before, time_between(t->charged_until, until));
    t->charged_until = later_of(until, t->charged_until);
    t->has_moved = t->is_newborn = t->is_joining = false;
    return owed;
}

/* Its time at this tick is in its thread's sample, or in an estimate. */
static bool is_charged(const visit *v, const sampled_task *t)
{
    return t->is_running || t->charged_until.tick >= v->tick->now.tick;
}

static void probe_task(const visit *v, task_page *page, sampled_task *t, const void *copy)
{
    task_reader *reader = &v->visitor->reader;
    uint64_t failures = snapshot_failures(reader->reader->snap);
    task_probe probe = task_probe_of(reader->reader->snap, reader->reader->asyncio, t->ref, copy);
    if (snapshot_failures(reader->reader->snap) != failures) {
        t->has_moved = page->has_moved = true;
        return;
    }
    const task_loop *loop =
        probe.finding == PROBE_WAITING ? task_loops_get(&reader->loops, probe.loop) : NULL;
    uint32_t fingerprint =
        loop != NULL ? (uint32_t)hash_mix(loop->stamp, probe.fingerprint) | 1 : 0;
    t->has_moved |= fingerprint != t->fingerprint || probe.finding == PROBE_UNCLEAR ||
                    probe.finding == PROBE_GONE || t->is_unsteady;
    t->fingerprint = fingerprint;
    page->has_moved |= t->has_moved;
    bool needs_no_read = loop == NULL && probe.finding != PROBE_UNCLEAR;
    if (needs_no_read && t->has_moved && !is_charged(v, t)) {
        candidate c = candidate_of(t, page, v->plan->is_idle, v->tick->now);
        task_finding found = probe.finding == PROBE_GONE ? FOUND_GONE : FOUND_NO_SAMPLE;
        take_state(v, &c, &(task_reading){.state.found = found});
    }
}

static void find_range(task_page *page, const asyncio_layout *asyncio)
{
    uintptr_t end = 0;
    page->start = UINTPTR_MAX;
    for (size_t i = 0; i < page->count; i++) {
        uintptr_t address = ref_address(page->tasks[i].ref);
        uintptr_t after = address + task_probe_bytes(asyncio, ref_kind(page->tasks[i].ref));
        page->start = address < page->start ? address : page->start;
        end = after > end ? after : end;
    }
    page->size = (uint32_t)(end - page->start);
}

/* Fletcher's, which is several times as fast as a hash. */
static uint32_t checksum_of(const uint64_t *words, size_t count, uint64_t seed)
{
    uint64_t sum = 0;
    uint64_t sum_of_sums = 0;
    for (size_t i = 0; i < count; i++) {
        sum += words[i];
        sum_of_sums += sum;
    }
    return (uint32_t)hash_mix(hash_mix(seed, sum), sum_of_sums) | 1;
}

static bool may_have_changed(const visit *v, const task_page *page)
{
    return page->count > 0 && page->seen_at.tick < v->visitor->changed_at;
}

/* Most idle pages are as they were to the last byte, and then their tasks need not be touched. */
static void probe_page(const visit *v, task_page *page)
{
    const task_reader *reader = &v->visitor->reader;
    const char *copy = snapshot_get(reader->reader->snap, page->start, page->size, 0);
    uint32_t before = page->checksum;
    page->checksum =
        copy != NULL && v->plan->is_idle
            ? checksum_of((const void *)copy, page->size / sizeof(uint64_t), reader->loops.stamp)
            : 0;
    for (size_t i = 0; (before == 0 || page->checksum != before) && i < page->count; i++) {
        sampled_task *t = &page->tasks[i];
        size_t offset = ref_address(t->ref) - page->start;
        /* Its library may have been learnt, or learnt again, since the range was found. */
        bool is_in_copy =
            copy != NULL &&
            offset + task_probe_bytes(reader->reader->asyncio, ref_kind(t->ref)) <= page->size;
        probe_task(v, page, t, is_in_copy ? copy + offset : NULL);
    }
}

static void probe_pages(const visit *v, task_page **pages, size_t count)
{
    stack_reader *reader = v->visitor->reader.reader;
    snapshot_reset(reader->snap, false);
    for (size_t i = 0; i < count; i++) {
        if (may_have_changed(v, pages[i])) {
            if (pages[i]->start == 0) {
                find_range(pages[i], reader->asyncio);
            }
            snapshot_want_exactly(reader->snap, pages[i]->start, pages[i]->size);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (may_have_changed(v, pages[i])) {
            pages[i]->is_unread = true;
            probe_page(v, pages[i]);
        }
    }
}

/* LISTS if the task needs no read. */
static read_list list_for(const visit *v, const sampled_task *t)
{
    if (t->state.found == FOUND_GONE) {
        return LISTS;
    }
    if (t->has_moved) {
        bool is_young = t->is_newborn && v->tick->now.ns - t->moved_at.ns < YOUNG_NS;
        return is_young                           ? LIST_YOUNG
               : t->state.found != FOUND_NOT_READ ? LIST_MOVED
                                                  : LIST_MOVED_UNREAD;
    }
    if (t->state.found == FOUND_NOT_READ) {
        return LIST_UNREAD;
    }
    bool is_stale = (int32_t)((uint32_t)v->visitor->changed_at - t->read_at) > 0;
    return t->fingerprint != 0 && is_stale ? LIST_STALE : LISTS;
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
        if (list == LISTS || most_reads(v->plan, list) == 0) {
            continue;
        }
        candidate c = candidate_of(t, page, v->plan->is_idle, v->tick->now);
        if (is_charged(v, t)) {
            extend_state(v, &c);
        } else {
            buffer_append(&v->visitor->lists[list], &c, sizeof c);
        }
    }
}

/* Brings a random `most` of the candidates to the front, and returns how many that is. */
static size_t choose(task_visitor *visitor, buffer *list, size_t most)
{
    candidate *all = BUFFER_ITEMS(*list, candidate);
    size_t count = BUFFER_COUNT(*list, candidate);
    for (size_t i = 0; count > most && i < most; i++) {
        size_t other = i + (random_next(&visitor->random) % (count - i));
        candidate chosen = all[other];
        all[other] = all[i];
        all[i] = chosen;
    }
    return count < most ? count : most;
}

static void share_out(const task_state *states, size_t count, tick_state *tick, elapsed length)
{
    for (; count > 0; count--) {
        elapsed part = {length.ns / (int64_t)count, length.tick / (int64_t)count};
        task_state_estimate(&states[count - 1], tick, part);
        length = time_add(length, (elapsed){-part.ns, -part.tick});
    }
}

/* One of the lists. Those before `chosen` are read. */
typedef struct {
    candidate *all;
    size_t count;
    size_t chosen;
    size_t first_state, state_count; /* in the visitor's `states` */
} read_group;

static task_reading reading_for(const visit *v, const sampled_task *t)
{
    task_visitor *visitor = v->visitor;
    bool is_first = t->state.found == FOUND_NOT_READ && !t->has_moved;
    bool is_nameless =
        is_first ? visitor->named++ >= MAX_NAMED_TASKS : t->is_nameless && !t->has_moved;
    v->tick->overflowed += is_first && is_nameless;
    return (task_reading){t->ref, is_nameless, .was_torn = t->was_torn};
}

typedef struct {
    task_reading readings[TASKS_PER_BATCH];
    candidate *candidates[TASKS_PER_BATCH];
    read_group *groups[TASKS_PER_BATCH];
    size_t count;
} batch;

static void read_batch(const visit *v, batch *b)
{
    task_visitor *visitor = v->visitor;
    task_batch_read(&visitor->reader, v->tick->win, b->readings, b->count);
    for (size_t i = 0; i < b->count; i++) {
        candidate *c = b->candidates[i];
        if (b->readings[i].is_torn) {
            c->task->was_torn = true;
            continue;
        }
        take_state(v, c, &b->readings[i]);
        c->task = NULL;
        read_group *group = b->groups[i];
        if (group->state_count == 0) {
            group->first_state = BUFFER_COUNT(visitor->states, task_state);
        }
        group->state_count +=
            buffer_append(&visitor->states, &b->readings[i].state, sizeof(task_state));
    }
    b->count = 0;
}

/* Gives the time of the group's unread tasks to the stacks of those that were read. */
static void estimate_rest(const visit *v, const read_group *group)
{
    elapsed owed = {0};
    for (size_t i = 0; i < group->count; i++) {
        const candidate *c = &group->all[i];
        sampled_task *t = c->task;
        if (t == NULL) {
            continue;
        }
        /* One that was torn is more like its own last state than like other tasks. */
        bool keeps_state = i < group->chosen && t->state.found != FOUND_NOT_READ;
        bool has_stood_still =
            !t->has_moved && (v->plan->is_idle || c->seen_at.tick >= v->visitor->changed_at);
        bool can_wait =
            !v->plan->is_closing &&
            (group->state_count == 0 ||
             (has_stood_still && v->tick->now.ns - t->charged_until.ns < UNREAD_PATIENCE_NS));
        if (keeps_state) {
            extend_state(v, c);
        } else if (!can_wait) {
            owed = time_add(owed, pass_on(v, c));
        }
    }
    if (group->state_count > 0) {
        share_out(&BUFFER_ITEMS(v->visitor->states, task_state)[group->first_state],
                  group->state_count, v->tick, owed);
    } else if (owed.tick > 0) {
        v->tick->unreadable += (uint64_t)owed.tick;
        task_time_add_marker(v->tick, MARKER_UNREADABLE, owed);
    }
}

static void remember_stand_ins(task_visitor *visitor, const read_group *group)
{
    for (size_t i = 0; i < group->state_count; i++) {
        visitor->stand_ins[visitor->stand_ins_seen++ % STAND_INS] =
            BUFFER_ITEMS(visitor->states, task_state)[group->first_state + i];
    }
}

static void estimate_lost(task_visitor *visitor, tick_state *tick)
{
    if (visitor->stand_ins_seen > 0 && visitor->lost.tick > 0) {
        share_out(visitor->stand_ins,
                  visitor->stand_ins_seen < STAND_INS ? visitor->stand_ins_seen : STAND_INS, tick,
                  visitor->lost);
        visitor->lost = (elapsed){0};
    }
}

static void read_candidates(const visit *v)
{
    task_visitor *visitor = v->visitor;
    read_group groups[LISTS];
    batch b;
    b.count = visitor->states.size = 0;
    for (read_list list = 0; list < LISTS; list++) {
        buffer *all = &visitor->lists[list];
        read_group *group = &groups[list];
        *group = (read_group){.all = BUFFER_ITEMS(*all, candidate),
                              .count = BUFFER_COUNT(*all, candidate),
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
    remember_stand_ins(visitor, &groups[LIST_UNREAD]);
    estimate_lost(visitor, v->tick);
}

int64_t task_visit(task_visitor *visitor, tick_state *tick, const visit_plan *plan)
{
    visit v = {visitor, tick, plan};
    for (size_t at = 0; at < plan->page_count; at += PAGES_PER_FETCH) {
        size_t left = plan->page_count - at;
        probe_pages(&v, plan->pages + at, left < PAGES_PER_FETCH ? left : PAGES_PER_FETCH);
    }
    for (size_t i = 0; i < plan->page_count; i++) {
        task_page *page = plan->pages[i];
        page->was_examined = page->has_moved || (page->is_unread && plan->first_reads > 0);
        if (page->was_examined) {
            list_candidates(&v, page);
        }
        page->seen_at = tick->now;
    }
    int64_t work_before = visitor->reader.reader->memory.work;
    read_candidates(&v);
    for (read_list list = 0; list < LISTS; list++) {
        visitor->lists[list].size = 0;
        if (visitor->lists[list].capacity > KEPT_LIST_BYTES) {
            buffer_free(&visitor->lists[list]);
        }
    }
    return visitor->reader.reader->memory.work - work_before;
}

void task_visitor_close_window(task_visitor *visitor, tick_state *tick)
{
    estimate_lost(visitor, tick);
    if (visitor->lost.tick > 0) {
        tick->overflowed++;
        task_time_add_marker(tick, MARKER_OVERFLOW, visitor->lost);
    }
    visitor->lost = (elapsed){0};
    visitor->stand_ins_seen = visitor->named = 0;
}

void task_visitor_free(task_visitor *visitor)
{
    task_loops_free(&visitor->reader.loops);
    read_plan_free(&visitor->reader.plan);
    for (read_list list = 0; list < LISTS; list++) {
        buffer_free(&visitor->lists[list]);
    }
    buffer_free(&visitor->states);
}
