#include "sampler/task_table.h"

#include "base/hash.h"
#include "context/queued_jobs.h"
#include "os/clock.h"
#include "profile/window_import.h"
#include "sampler/task_change.h"

enum {
    ALWAYS_ACTIVE = 16,       /* so few cost no more to read than to set apart */
    PAGES_IN_ONE_VISIT = 256, /* probing more takes longer than a short wait lasts */
};

#define IDLE_AFTER_NS (500 * NS_PER_MS)

static void add_task(task_table *table, tick_state *tick, task_ref task, bool is_listed)
{
    /* Were an old one taken for young, it could stand for the brief tasks that are. */
    uint32_t age = is_listed ? INT32_MAX / 2 : 0;
    sampled_task t = {.ref = task,
                      .charged_until = tick->previous,
                      .moved_at = tick->previous,
                      .noted_at = (uint32_t)tick->now.tick - age,
                      .stood_since = stood_clock(tick->now.ns),
                      .is_joining = true,
                      .is_newborn = true,
                      .is_listed = is_listed,
                      .has_moved = true};
    table->visitor.changed_at = tick->previous.tick + 1;
    if (task_sets_count(&table->sets) >= MAX_TASKS ||
        !task_pages_add(&table->sets.of[SET_ACTIVE], &t, table->pace.active_seen_at)) {
        tick->overflowed++;
        table->full_since = table->full_since.ns != 0 ? table->full_since : tick->previous;
    }
}

static void add_unknown(task_table *table, tick_state *tick, buffer *tasks)
{
    for (size_t i = 0; i < BUFFER_COUNT(*tasks, task_ref); i++) {
        if (task_sets_find(&table->sets, BUFFER_ITEMS(*tasks, task_ref)[i]).task == NULL) {
            add_task(table, tick, BUFFER_ITEMS(*tasks, task_ref)[i], true);
        }
    }
    buffer_free(tasks);
}

void task_table_start(task_table *table, const tick_state *tick, stack_reader *reader,
                      renderer *renderer, wait_table *waits, bool is_thorough)
{
    table->visitor.reader.reader = reader;
    table->visitor.reader.renderer = renderer;
    table->visitor.reader.waits = waits;
    table->visitor.random = (uint64_t)tick->now.ns;
    table->pace = task_pace_start(tick, is_thorough);
    table->slow.requests.cursor = begun_requests_end();
    births_open(&table->births);
}

static void note_wait(task_table *table, const tick_state *tick, task_ref task)
{
    task_place at = task_sets_find(&table->sets, task);
    if (at.task == NULL) {
        return;
    }
    at.task->noted_at = (uint32_t)tick->now.tick;
    at.task->is_listed = false;
    if (at.set != SET_IDLE) {
        at.task->has_moved = at.page->has_moved = true;
        at.page->noted_at = at.task->noted_at;
    } else if (task_sets_promote(&table->sets, at.task, tick->previous,
                                 table->pace.active_seen_at)) {
        task_pages_remove(&table->sets.of[at.set], at.page, at.task);
    }
}

void task_table_read_soon(task_table *table, const tick_state *tick, task_ref task)
{
    table->visitor.changed_at = tick->now.tick + 1;
    note_wait(table, tick, task);
}

static void note_birth(task_table *table, tick_state *tick, task_ref task)
{
    task_place earlier = task_sets_find(&table->sets, task);
    if (earlier.task != NULL) {
        task_change_end(&table->visitor, tick, earlier.task, earlier.page, earlier.set == SET_IDLE);
        task_pages_remove(&table->sets.of[earlier.set], earlier.page, earlier.task);
    }
    add_task(table, tick, task, false);
}

static void read_births(task_table *table, tick_state *tick)
{
    births_catch_up(&table->births);
    for (task_ref task; (task = births_read(&table->births, LOG_OF_BIRTHS)) != 0;) {
        note_birth(table, tick, task);
    }
    for (task_ref task; (task = births_read(&table->births, LOG_OF_WAITS)) != 0;) {
        note_wait(table, tick, task);
    }
    uint64_t lost = table->births.logs[LOG_OF_BIRTHS].lost; /* probes make up for lost waits */
    tick->overflowed += lost;
    table->listed_sources = lost > 0 ? 0 : table->listed_sources;
}

/* Finds the tasks that are older than the sampler, or whose births it has missed. */
static void list_tasks(task_table *table, tick_state *tick)
{
    stack_reader *reader = table->visitor.reader.reader;
    const buffer *sources = &table->visitor.reader.loops.sources;
    uint64_t hash = 1;
    for (size_t i = 0; i < BUFFER_COUNT(*sources, task_ref); i++) {
        hash += 2 * hash_mix(0, BUFFER_ITEMS(*sources, task_ref)[i]);
    }
    if (hash == table->listed_sources || table->pace.list_debt > 0) {
        return;
    }
    int64_t work_before = reader->memory.work;
    task_list list = task_list_read(reader->snap, reader->asyncio, BUFFER_ITEMS(*sources, task_ref),
                                    BUFFER_COUNT(*sources, task_ref));
    table->pace.list_debt = reader->memory.work - work_before;
    table->listed_sources = list.is_complete || list.hit_limit ? hash : 0;
    if (list.hit_limit && table->full_since.ns == 0) {
        table->full_since = tick->previous;
    }
    add_unknown(table, tick, &list.tasks);
}

/* A running task's time at this tick is already in its thread's sample. */
static void mark_running_tasks(task_table *table, tick_state *tick, bool is_running)
{
    const buffer *threads = &table->visitor.reader.loops.threads;
    for (size_t i = 0; i < thread_count(threads); i++) {
        task_place at = task_sets_find(&table->sets, threads_in(threads)[i]->loop.running_task);
        sampled_task *t = at.task;
        if (t == NULL) {
            continue;
        }
        t->is_running = is_running;
        if (is_running && t->charged_until.tick < tick->now.tick) {
            task_change_skip_tick(tick, t, at.page);
            t->has_moved = at.page->has_moved = true;
        }
    }
}

/* To be new to us is no sign of life in a task that is older than the sampler. */
static bool has_come_to_rest(const task_table *table, const tick_state *tick, const sampled_task *t)
{
    return !t->has_moved && task_sets_count(&table->sets) > ALWAYS_ACTIVE &&
           (t->is_listed || tick->now.ns - t->moved_at.ns >= IDLE_AFTER_NS);
}

/* Removes the tasks that have ended, and moves the others to the set that they now belong in. */
static void sort_page(task_table *table, const tick_state *tick, task_set from, task_page *page)
{
    for (size_t i = page->count; i > 0; i--) {
        sampled_task *t = &page->tasks[i - 1];
        bool has_woken = t->has_woken;
        t->has_woken = false;
        bool leaves = t->state.found == FOUND_GONE;
        if (!leaves && from == SET_IDLE && has_woken) {
            leaves = task_sets_promote(&table->sets, t, tick->now, table->pace.active_seen_at);
        } else if (!leaves && from == SET_ACTIVE) {
            leaves = slow_tasks_adopt(&table->slow, &table->sets, t, tick->now) ||
                     (has_come_to_rest(table, tick, t) &&
                      task_sets_demote(&table->sets, t, SET_IDLE, tick->now));
        }
        if (leaves) {
            task_pages_remove(&table->sets.of[from], page, t);
        }
    }
}

/* Moves the pages with young tasks to the front, and returns how many they are. */
static size_t young_pages_first(const tick_state *tick, task_page **pages, size_t count)
{
    size_t young = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_young(tick, pages[i]->noted_at)) {
            task_page *page = pages[i];
            pages[i] = pages[young];
            pages[young++] = page;
        }
    }
    return young;
}

static visit_work visit_young_first(task_visitor *visitor, tick_state *tick, visit_plan plan)
{
    if (plan.page_count <= PAGES_IN_ONE_VISIT) {
        return task_visit(visitor, tick, &plan);
    }
    visit_plan first = plan;
    first.page_count = young_pages_first(tick, plan.pages, plan.page_count);
    plan.pages += first.page_count;
    plan.page_count -= first.page_count;
    visit_work young = task_visit(visitor, tick, &first);
    visit_work rest = task_visit(visitor, tick, &plan);
    return (visit_work){young.probes + rest.probes, young.reads + rest.reads};
}

static void visit_active(task_table *table, tick_state *tick, bool closing)
{
    task_pages *active = &table->sets.of[SET_ACTIVE];
    visit_plan plan;
    if (!task_pace_plan_active(&table->pace, active, closing, &plan)) {
        return;
    }
    visit_work work = visit_young_first(&table->visitor, tick, plan);
    task_pace_note_active(&table->pace, tick, active, &plan, work);
    for (size_t i = 0; i < plan.page_count; i++) {
        sort_page(table, tick, SET_ACTIVE, plan.pages[i]);
    }
    task_pages_trim(active);
}

static void visit_idle(task_table *table, tick_state *tick, bool closing)
{
    visit_plan plan = task_pace_plan_idle(&table->pace, tick, &table->sets.of[SET_IDLE], closing);
    task_pace_note_idle(&table->pace, &plan, task_visit(&table->visitor, tick, &plan));
    for (size_t i = 0; i < plan.page_count; i++) {
        if (plan.pages[i]->was_examined) {
            sort_page(table, tick, SET_IDLE, plan.pages[i]);
        }
    }
}

static void note_changes(task_table *table, const tick_state *tick, bool changed)
{
    /* A job can start, and a span end, on another thread while the loop sleeps. */
    uint64_t outside_version = queued_jobs_version() + spans_version();
    if (changed || outside_version != table->outside_version) {
        table->visitor.changed_at = tick->now.tick;
    }
    table->outside_version = outside_version;
    readiness_reader *readiness = &table->visitor.reader.readiness;
    readiness_begin_tick(readiness, &table->visitor.reader.loops, tick);
    if (readiness->may_change) {
        table->visitor.busy_at = tick->now.tick;
    }
}

static void charge_all(const task_pages *set, tick_state *tick, bool keeps_time)
{
    for (size_t i = 0; i < page_count(set); i++) {
        const task_page *page = pages_of(set)[i];
        for (size_t k = 0; k < page->count; k++) {
            sampled_task copy = page->tasks[k];
            sampled_task_charge(keeps_time ? &copy : &page->tasks[k], tick, page->seen_at);
        }
    }
}

static void close_window(task_table *table, tick_state *tick)
{
    for (task_set set = 0; set < TASK_SETS; set++) {
        charge_all(&table->sets.of[set], tick, false);
    }
    if (table->full_since.ns != 0) {
        task_time_add_marker(tick, MARKER_OVERFLOW, time_between(table->full_since, tick->now));
    }
    task_visitor_close_window(&table->visitor, tick);
    table->full_since = (moment){0};
    task_pace_close_window(&table->pace);
    table->listed_sources = 0;
}

void task_table_tick(task_table *table, tick_state *tick, const thread_table *threads,
                     bool may_have_changed, bool closing)
{
    task_visitor *visitor = &table->visitor;
    uint64_t failures = snapshot_failures(visitor->reader.reader->snap);
    task_pace_pay(&table->pace);
    task_loops_find(&visitor->reader.loops, threads);
    note_changes(table, tick, may_have_changed);
    read_births(table, tick);
    add_unknown(table, tick, &table->old_greenlets);
    if (visitor->reader.loops.threads.size > 0) {
        list_tasks(table, tick);
    }
    mark_running_tasks(table, tick, true);
    slow_tasks_visit(&table->slow, &table->sets, visitor, &table->pace, tick, closing);
    visit_active(table, tick, closing);
    visit_idle(table, tick, closing);
    slow_tasks_release(&table->slow, &table->sets, tick->now, table->pace.active_seen_at);
    mark_running_tasks(table, tick, false);
    if (snapshot_failures(visitor->reader.reader->snap) != failures) {
        visitor->changed_at =
            tick->now.tick + 1; /* or nothing would be read while the loops sleep */
    }
    if (closing) {
        close_window(table, tick);
    }
}

static void move_all(task_visitor *visitor, task_pages *set, window_importer *importer,
                     const window *from, window *to)
{
    for (size_t i = 0; i < page_count(set); i++) {
        task_page *page = pages_of(set)[i];
        for (size_t k = 0; k < page->count; k++) {
            sampled_task *t = &page->tasks[k];
            if (t->state.found != FOUND_AWAITING) {
                continue;
            }
            if (t->is_nameless || visitor->named++ < MAX_NAMED_TASKS) {
                t->state.stack = window_import_stack(importer, to, from, t->state.stack);
                t->state.labels = window_import_labels(importer, to, from, t->state.labels);
            } else {
                t->state = (task_state){.found = FOUND_NOT_READ};
                page->is_unread = true;
            }
        }
    }
}

void task_table_move(task_table *table, const window *from, window *to)
{
    window_importer importer = {0};
    for (task_set set = 0; set < TASK_SETS; set++) {
        move_all(&table->visitor, &table->sets.of[set], &importer, from, to);
    }
    window_importer_reset(&importer);
}

void task_table_checkpoint(const task_table *table, tick_state *tick)
{
    for (task_set set = 0; set < TASK_SETS; set++) {
        charge_all(&table->sets.of[set], tick, true);
    }
}

void task_table_free(task_table *table)
{
    births_close(&table->births);
    task_sets_free(&table->sets);
    slow_tasks_free(&table->slow);
    buffer_free(&table->old_greenlets);
    task_visitor_free(&table->visitor);
}
