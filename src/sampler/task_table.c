#include "sampler/task_table.h"

#include "base/hash.h"
#include "context/queued_jobs.h"
#include "interp/births.h"
#include "interp/greenlet/greenlet_probe.h"
#include "os/clock.h"
#include "profile/window_import.h"
#include "sampler/task_change.h"

#include <math.h>

/* Work is in the units of safe_reader. Reading a task that is five coroutines deep takes about 10.
 * It is saved up and done in bursts, as a cold cache costs more than the reads. */
typedef struct task_budget {
    int64_t active_work, idle_work; /* for each tick */
    size_t idle_pages;              /* likewise, at least */
    size_t reads, rechecks;         /* for each visit */
} task_budget;

static const task_budget USUAL_BUDGET = {150, 50, 4, 64, 16};
static const task_budget THOROUGH_BUDGET = {1600, 800, 16, 256, 64};

enum {
    ALWAYS_ACTIVE = 16,    /* so few cost no more to read than to set apart */
    READS_AT_START = 1024, /* so that in a short recording too, most tasks have their names */
    READS_AT_CLOSING = 8192,
    IDLE_MOVED_READS = 32, /* at each tick, whatever the debt */
    USUAL_PAGES = 36, /* for each tick: the most while no idle task wakes, and else the least */
    MOST_WAKING_PAGES = 256,
    MOST_ACTIVE_FRAMES =
        4096, /* more active greenlets than this have their frames probed as idle ones do */
    SMOOTHED_TICKS = 32,
    LONGEST_PAUSE_TICKS = 20,
    FEW_TASKS_PAUSE_TICKS = 3,
    TASKS_PER_PAUSE_TICK = 16,
};

#define LONGEST_PAUSE_NS (200 * NS_PER_MS) /* if that is more */
#define IDLE_AFTER_NS (500 * NS_PER_MS)
#define IDLE_ROUND_NS (500 * NS_PER_MS)
#define WAKING_LASTS_NS (1500 * NS_PER_MS)
#define WAKING_ROUND_NS (250 * NS_PER_MS)

static bool is_known(const task_table *table, task_ref task)
{
    task_page *page;
    return task_pages_find(&table->active, task, &page) != NULL ||
           task_pages_find(&table->idle, task, &page) != NULL;
}

static void add_task(task_table *table, tick_state *tick, task_ref task)
{
    sampled_task t = {.ref = task,
                      .charged_until = tick->previous,
                      .moved_at = tick->previous,
                      .noted_at = (uint32_t)tick->now.tick,
                      .is_joining = true,
                      .is_newborn = true,
                      .has_moved = true};
    table->visitor.changed_at = tick->previous.tick + 1;
    if (table->active.task_count + table->idle.task_count >= MAX_TASKS ||
        !task_pages_add(&table->active, &t, table->active_seen_at)) {
        tick->overflowed++;
        table->full_since = table->full_since.ns != 0 ? table->full_since : tick->previous;
    }
}

static void add_unknown(task_table *table, tick_state *tick, buffer *tasks)
{
    for (size_t i = 0; i < BUFFER_COUNT(*tasks, task_ref); i++) {
        if (!is_known(table, BUFFER_ITEMS(*tasks, task_ref)[i])) {
            add_task(table, tick, BUFFER_ITEMS(*tasks, task_ref)[i]);
        }
    }
    buffer_free(tasks);
}

void task_table_start(task_table *table, const tick_state *tick, stack_reader *reader,
                      renderer *renderer, bool is_thorough)
{
    table->visitor.reader.reader = reader;
    table->visitor.reader.renderer = renderer;
    table->visitor.random = (uint64_t)tick->now.ns;
    table->budget = is_thorough ? &THOROUGH_BUDGET : &USUAL_BUDGET;
    table->active_seen_at = tick->now;
    table->births_read = births_count();
    greenlets_list(reader->snap, &table->old_greenlets);
}

/* A visit gives every active task all the time since the last one. If a task that has joined since
 * got less, a short wait that began as it joined would be undercounted. The overlap is taken back
 * when it is idle again. False when out of memory. */
static bool promote(task_table *table, sampled_task *t, moment at)
{
    t->moved_at = later_of(at, t->charged_until);
    t->is_joining = t->has_moved = true;
    return task_pages_add(&table->active, t, table->active_seen_at);
}

static void note_step(task_table *table, const tick_state *tick, task_ref task)
{
    task_page *page;
    sampled_task *t = task_pages_find(&table->active, task, &page);
    if (t != NULL) {
        t->has_moved = page->has_moved = true;
        t->noted_at = page->noted_at = (uint32_t)tick->now.tick;
        return;
    }
    t = task_pages_find(&table->idle, task, &page);
    if (t != NULL) {
        t->noted_at = (uint32_t)tick->now.tick;
        if (promote(table, t, tick->previous)) {
            task_pages_remove(&table->idle, page, t);
        }
    }
}

static void add_births(task_table *table, tick_state *tick)
{
    uint64_t lost = 0;
    uint64_t until = births_count();
    for (task_ref task;
         table->births_read < until && (task = births_read(&table->births_read, &lost)) != 0;) {
        if (task & BIRTH_OF_A_FUTURE) {
            note_step(table, tick, task - BIRTH_OF_A_FUTURE);
            continue;
        }
        task_pages *sets[] = {&table->active, &table->idle};
        for (size_t i = 0; i < 2; i++) {
            task_page *page;
            sampled_task *earlier = task_pages_find(sets[i], task, &page);
            if (earlier != NULL) {
                task_change_end(&table->visitor, tick, earlier, page, sets[i] == &table->idle);
                task_pages_remove(sets[i], page, earlier);
            }
        }
        add_task(table, tick, task);
    }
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
    if (hash == table->listed_sources || table->list_debt > 0) {
        return;
    }
    int64_t work_before = reader->memory.work;
    task_list list = task_list_read(reader->snap, reader->asyncio, BUFFER_ITEMS(*sources, task_ref),
                                    BUFFER_COUNT(*sources, task_ref));
    table->list_debt = reader->memory.work - work_before;
    table->listed_sources = list.is_complete || list.hit_limit ? hash : 0;
    if (list.hit_limit && table->full_since.ns == 0) {
        table->full_since = tick->previous;
    }
    add_unknown(table, tick, &list.tasks);
}

/* Where one idle task has woken others often do, and only a quick round has enough of them. */
static bool are_waking(const task_table *table, const tick_state *tick)
{
    return tick->now.ns - table->woken_at_ns < WAKING_LASTS_NS;
}

static void note_wake(task_table *table, const tick_state *tick, const sampled_task *t)
{
    if (ref_kind(t->ref) == KIND_ASYNCIO) {
        return; /* nearly all of those are found at once, by the futures that they make */
    }
    if (!are_waking(table, tick)) {
        int64_t ticks = WAKING_ROUND_NS / 2 / (tick->period_ns + 1);
        table->visitor.wakes_began_at =
            time_add(tick->now, (elapsed){-ticks * tick->period_ns, -ticks});
    }
    table->woken_at_ns = tick->now.ns;
}

/* A running task's time at this tick is already in its thread's sample. */
static void mark_running_tasks(task_table *table, const tick_state *tick, bool is_running)
{
    const buffer *threads = &table->visitor.reader.loops.threads;
    for (size_t i = 0; i < thread_count(threads); i++) {
        task_ref task = threads_in(threads)[i]->loop.running_task;
        task_page *page;
        sampled_task *t = task_pages_find(&table->active, task, &page);
        bool is_active = t != NULL;
        t = is_active ? t : task_pages_find(&table->idle, task, &page);
        if (t == NULL) {
            continue;
        }
        if (!is_active) {
            note_wake(table, tick, t);
        }
        t->is_running = is_running;
        if (is_running && t->charged_until.tick < tick->now.tick) {
            t->charged_until = time_add(t->charged_until, time_between(tick->previous, tick->now));
            t->has_moved = page->has_moved = true;
        }
    }
}

static void demote(const tick_state *tick, sampled_task *t)
{
    t->moved_at = tick->now;
    t->charged_until =
        time_add(t->charged_until, (elapsed){t->overlap_us * NS_PER_US, t->overlap_ticks});
    t->overlap_us = t->overlap_ticks = 0;
}

/* Removes the tasks that have ended, and moves the others to the set that they now belong in. */
static void sort_page(task_table *table, const tick_state *tick, task_pages *from, task_page *page)
{
    for (size_t i = page->count; i > 0; i--) {
        sampled_task *t = &page->tasks[i - 1];
        bool has_woken = t->has_woken;
        t->has_woken = false;
        bool leaves = t->state.found == FOUND_GONE;
        if (!leaves && from == &table->idle && has_woken) {
            note_wake(table, tick, t);
            leaves = promote(table, t, tick->now);
        } else if (!leaves && from == &table->active && !t->has_moved &&
                   from->task_count + table->idle.task_count > ALWAYS_ACTIVE &&
                   tick->now.ns - t->moved_at.ns >= IDLE_AFTER_NS) {
            demote(tick, t);
            leaves = task_pages_add(&table->idle, t, tick->now);
        }
        if (leaves) {
            task_pages_remove(from, page, t);
        }
    }
}

/* The pause goes by the cost of many visits. If an expensive one were followed by a long pause, the
 * short wait that made it expensive would be over by the next, and lose its time. */
static void pause_active(task_table *table, const tick_state *tick, int64_t work)
{
    double weight = fmin(1, (double)(tick->now.tick - table->active_seen_at.tick) / SMOOTHED_TICKS);
    table->active_cost += weight * ((double)work - table->active_cost);
    /* A crowd of new tasks makes a few visits dear. The others must not go unseen for that long. */
    double most_ticks =
        fmax(LONGEST_PAUSE_TICKS, (double)LONGEST_PAUSE_NS / (double)(tick->period_ns + 1));
    /* Deep stacks make a visit dear too, and a few tasks give too few samples unless visited often.
     */
    most_ticks = fmin(most_ticks, fmax(FEW_TASKS_PAUSE_TICKS,
                                       (double)table->active.task_count / TASKS_PER_PAUSE_TICK));
    table->active_debt =
        (int64_t)fmin(table->active_cost, most_ticks * (double)table->budget->active_work);
    table->active_seen_at = tick->now;
}

/* Greenlets need no rechecks, so their frames get that work, and more while idle ones wake. */
static int64_t ticks_between_frames(const task_table *table, const tick_state *tick)
{
    int64_t each_tick = table->budget->idle_work * (are_waking(table, tick) ? 4 : 1);
    return (int64_t)(table->active.task_count + table->idle.task_count) / each_tick;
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

/* Probing many pages takes longer than a short wait lasts, so those do not wait for the rest. */
static visit_work visit_young_first(task_visitor *visitor, tick_state *tick, visit_plan plan)
{
    if (plan.page_count <= MOST_WAKING_PAGES) {
        return task_visit(visitor, tick, &plan);
    }
    visit_plan first = plan;
    first.page_count = young_pages_first(tick, plan.pages, plan.page_count);
    plan.pages += first.page_count;
    plan.page_count -= first.page_count;
    visit_work young = task_visit(visitor, tick, &first);
    visit_work rest = task_visit(visitor, tick, &plan);
    return (visit_work){young.pages + rest.pages, young.frames + rest.frames,
                        young.reads + rest.reads};
}

static void visit_active(task_table *table, tick_state *tick, bool closing)
{
    task_visitor *visitor = &table->visitor;
    if (page_count(&table->active) == 0) {
        pause_active(table, tick, 0);
        return;
    }
    if (table->active_debt > 0 && !closing) {
        return;
    }
    bool is_first = table->active_seen_at.tick == 0;
    size_t reads = closing ? READS_AT_CLOSING : is_first ? READS_AT_START : table->budget->reads;
    visit_plan plan = {.pages = pages_of(&table->active),
                       .page_count = page_count(&table->active),
                       .is_closing = closing,
                       .moved_reads = reads,
                       .first_reads = closing ? reads : table->budget->reads / 2,
                       .rechecks = table->budget->rechecks,
                       .ticks_between_frames = table->active.task_count <= MOST_ACTIVE_FRAMES
                                                   ? 0
                                                   : ticks_between_frames(table, tick)};
    visit_work work = visit_young_first(visitor, tick, plan);
    pause_active(table, tick,
                 work.pages + (int64_t)(plan.page_count / 4) +
                     (is_first || closing ? 0 : work.reads) +
                     (plan.ticks_between_frames == 0 ? work.frames : 0));
    for (size_t i = 0; i < plan.page_count; i++) {
        sort_page(table, tick, &table->active, plan.pages[i]);
    }
    task_pages_trim(&table->active);
}

static size_t idle_pages_due(const task_table *table, const tick_state *tick)
{
    bool is_quick = are_waking(table, tick);
    size_t round_ns = is_quick ? WAKING_ROUND_NS : IDLE_ROUND_NS;
    size_t due = page_count(&table->idle) * (size_t)tick->period_ns / round_ns;
    size_t least = is_quick ? USUAL_PAGES : table->budget->idle_pages;
    size_t most = is_quick ? MOST_WAKING_PAGES : USUAL_PAGES;
    return due < least ? least : due > most ? most : due;
}

/* The turn moves on whether or not there is anything to do. If it waited for a change, the pages
 * just ahead of it would always be the first to be seen. */
static void visit_idle(task_table *table, tick_state *tick, bool closing)
{
    if (closing || table->idle_turn >= page_count(&table->idle)) {
        task_pages_trim(&table->idle);
        table->idle_turn = 0;
    }
    size_t left = page_count(&table->idle) - table->idle_turn;
    if (left == 0) {
        return;
    }
    size_t due = closing ? left : idle_pages_due(table, tick);
    size_t reads = closing                 ? READS_AT_CLOSING
                   : table->idle_debt == 0 ? table->budget->reads / 2
                                           : 0;
    visit_plan plan = {.pages = pages_of(&table->idle) + table->idle_turn,
                       .page_count = due < left ? due : left,
                       .is_idle = true,
                       .is_closing = closing,
                       .moved_reads = reads > IDLE_MOVED_READS ? reads : IDLE_MOVED_READS,
                       .first_reads = reads,
                       .rechecks = reads > 0 ? table->budget->rechecks : 0,
                       .ticks_between_frames = ticks_between_frames(table, tick)};
    visit_work work = task_visit(&table->visitor, tick, &plan);
    /* Tasks that keep waking must not leave the others unread for ever. */
    table->idle_debt = reads > 0 && !closing ? work.reads : table->idle_debt;
    table->idle_turn += plan.page_count;
    for (size_t i = 0; i < plan.page_count; i++) {
        if (plan.pages[i]->was_examined) {
            sort_page(table, tick, &table->idle, plan.pages[i]);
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
    charge_all(&table->active, tick, false);
    charge_all(&table->idle, tick, false);
    if (table->full_since.ns != 0) {
        task_time_add_marker(tick, MARKER_OVERFLOW, time_between(table->full_since, tick->now));
    }
    task_visitor_close_window(&table->visitor, tick);
    table->full_since = (moment){0};
    table->active_debt = table->idle_debt = table->list_debt = 0;
    table->listed_sources = 0;
}

static int64_t paid_down(int64_t debt, int64_t work)
{
    return debt > work ? debt - work : 0;
}

void task_table_tick(task_table *table, tick_state *tick, const thread_table *threads,
                     bool may_have_changed, bool closing)
{
    task_visitor *visitor = &table->visitor;
    uint64_t failures = snapshot_failures(visitor->reader.reader->snap);
    table->active_debt = paid_down(table->active_debt, table->budget->active_work);
    table->idle_debt = paid_down(table->idle_debt, table->budget->idle_work);
    table->list_debt = paid_down(table->list_debt, table->budget->idle_work);
    task_loops_find(&visitor->reader.loops, threads);
    note_changes(table, tick, may_have_changed);
    add_births(table, tick);
    add_unknown(table, tick, &table->old_greenlets);
    if (visitor->reader.loops.threads.size > 0) {
        list_tasks(table, tick);
    }
    mark_running_tasks(table, tick, true);
    visit_active(table, tick, closing);
    visit_idle(table, tick, closing);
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
    move_all(&table->visitor, &table->active, &importer, from, to);
    move_all(&table->visitor, &table->idle, &importer, from, to);
    window_importer_reset(&importer);
}

void task_table_checkpoint(const task_table *table, tick_state *tick)
{
    charge_all(&table->active, tick, true);
    charge_all(&table->idle, tick, true);
}

void task_table_free(task_table *table)
{
    task_pages_free(&table->active);
    task_pages_free(&table->idle);
    buffer_free(&table->old_greenlets);
    task_visitor_free(&table->visitor);
}
