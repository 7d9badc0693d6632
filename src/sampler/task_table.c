#include "sampler/task_table.h"

#include "base/hash.h"
#include "context/queued_jobs.h"
#include "os/clock.h"
#include "sampler/task_batch.h"

#include <stdlib.h>

enum {
    VISITS_WITH_CENSUS = 256,
    STAND_INS = 8192, /* speak for the tasks that a closing window has no time for */
};

#define CLOSING_BUDGET_NS (400 * NS_PER_MS)

static void close_account(task_table *table, workbench *bench, task_account *a)
{
    account_hold(a, bench, calendar_boundary(&table->calendar, bench->now));
    track_flush(&bench->render, &a->time);
    addr_map_remove(&table->by_address, a->task);
    free(a);
}

static task_account *open_account(task_table *table, uintptr_t task, moment since)
{
    task_account *a = table->by_address.count < 2 * (size_t)MAX_TASKS ? malloc(sizeof *a) : NULL;
    if (a == NULL || !buffer_reserve(&table->accounts, sizeof(task_account *)) ||
        !addr_map_put(&table->by_address, task, a)) {
        free(a);
        return NULL;
    }
    *a = (task_account){.task = task, .time.charged_until = since};
    buffer_append(&table->accounts, (const void *)&a, sizeof(task_account *));
    table->unvisited++;
    return a;
}

static void close_unlisted(task_table *table, workbench *bench)
{
    task_account **accounts = accounts_of(table);
    size_t kept = 0;
    size_t turn = table->turn;
    for (size_t i = 0; i < account_count(table); i++) {
        if (accounts[i]->listed_in == table->census_count) {
            accounts[kept++] = accounts[i];
            continue;
        }
        table->turn -= i < turn;
        table->unvisited -= accounts[i]->visited_in != table->epoch;
        close_account(table, bench, accounts[i]);
    }
    table->accounts.size = kept * sizeof(task_account *);
}

static void take_census(task_table *table, workbench *bench)
{
    task_list *census = &table->census;
    task_list_read(census, bench->snap, bench->asyncio,
                   (const uintptr_t *)(void *)table->rings.bytes,
                   table->rings.size / sizeof(uintptr_t));
    moment boundary = calendar_boundary(&table->calendar, bench->now);
    table->census_count++;
    for (size_t i = 0; i < task_list_count(census); i++) {
        uintptr_t task = task_list_tasks(census)[i];
        task_account *a = addr_map_get(&table->by_address, task);
        a = a != NULL ? a : open_account(table, task, boundary);
        if (a != NULL) {
            a->listed_in = table->census_count;
        }
    }
    if (census->hit_limit) { /* we cannot tell how many more there are, only that there is one */
        task_account unlisted = {.time.charged_until = table->calendar.census_at};
        account_hold(&unlisted, bench, bench->now);
        track_flush(&bench->render, &unlisted.time);
    }
    if (census->is_complete || census->hit_limit) {
        close_unlisted(table, bench);
        table->calendar.census_at = bench->now;
        table->census_epoch = table->epoch;
    }
    table->newcomers = account_count(table);
}

static void choose(task_table *table, task_batch *b, task_account *a)
{
    if (a->visited_in != table->epoch) {
        a->visited_in = table->epoch;
        table->unvisited--;
        b->accounts[b->count++] = a;
    }
}

/* The youngest tasks are the likeliest to end before their turn. */
static void choose_newcomers(task_table *table, task_batch *b, size_t most)
{
    while (b->count < most && table->newcomers > 0) {
        task_account *a = accounts_of(table)[--table->newcomers];
        if (a->state == ACCOUNT_UNVISITED) {
            choose(table, b, a);
        }
    }
}

static void choose_in_turn(task_table *table, task_batch *b, size_t most)
{
    while (b->count < most && table->unvisited > 0) {
        table->turn = table->turn < account_count(table) ? table->turn : 0;
        choose(table, b, accounts_of(table)[table->turn++]);
    }
}

static void make_visits(task_table *table, workbench *bench, size_t most)
{
    for (size_t made = 0; made < most && table->unvisited > 0; made += VISITS_PER_BATCH) {
        task_batch b = {.count = 0};
        /* A share of the last batch is kept for the tasks that stay. */
        bool is_last = made + VISITS_PER_BATCH >= most;
        choose_newcomers(table, &b, is_last ? VISITS_PER_BATCH * 3 / 4 : VISITS_PER_BATCH);
        choose_in_turn(table, &b, VISITS_PER_BATCH);
        tasks_visit(&b, bench, &table->calendar, &table->plan);
        table->visits_since_census += b.count;
    }
}

static void begin_epoch(task_table *table)
{
    table->epoch++;
    table->unvisited = account_count(table);
}

static void find_loops(task_table *table, const thread_table *threads)
{
    table->calendar.hosts.size = table->rings.size = 0;
    for (size_t i = 0; i < thread_count(&threads->hot); i++) {
        sampled_thread *t = threads_in(&threads->hot)[i];
        if (t->loop.address != 0) {
            buffer_append(&table->calendar.hosts, (const void *)&t, sizeof(sampled_thread *));
        }
        if (t->ring.head != 0) {
            buffer_append(&table->rings, &t->ring.head, sizeof t->ring.head);
        }
    }
}

/* This tick is in their threads' samples. */
static void excuse_running_tasks(task_table *table, const workbench *bench)
{
    for (size_t i = 0; i < thread_count(&table->calendar.hosts); i++) {
        uintptr_t task = threads_in(&table->calendar.hosts)[i]->loop.running_task;
        task_account *a = task != 0 ? addr_map_get(&table->by_address, task) : NULL;
        if (a != NULL) {
            a->time.charged_until.ns += bench->now.ns - bench->previous.ns;
            a->time.charged_until.tick++;
        }
    }
}

static bool has_running_task(const task_table *table)
{
    for (size_t i = 0; i < thread_count(&table->calendar.hosts); i++) {
        if (threads_in(&table->calendar.hosts)[i]->loop.running_task != 0) {
            return true;
        }
    }
    return false;
}

static void notice_changes(task_table *table, workbench *bench)
{
    /* A job can start, and a span end, on another thread while the loop sleeps. */
    uint64_t outside_version = queued_jobs_version() + spans_version();
    bool changed = bench->tasks_may_have_changed || table->epoch == 0 ||
                   outside_version != table->outside_version;
    table->outside_version = outside_version;
    if (!changed && has_running_task(table)) { /* one long step can still create tasks */
        snapshot_reset(bench->snap, false);
        uint64_t version = task_registry_version(bench->snap, bench->asyncio);
        changed = version != table->registry_version;
        table->registry_version = version;
    }
    if (changed) {
        begin_epoch(table);
    }
}

/* Not always the first of its row: programs make their kinds of task in a pattern. */
static size_t stand_in_for(size_t index, size_t stride, size_t count)
{
    size_t row = index - (index % stride);
    return row + (hash_mix(count, row) % (count - row < stride ? count - row : stride));
}

/* Visits one in every few of the tasks that are left, and gives its stack to its neighbours. */
static void visit_stand_ins(task_table *table, workbench *bench)
{
    task_account **accounts = accounts_of(table);
    size_t left = table->newcomers;
    size_t stride = (left / STAND_INS) + 1;
    task_batch b = {.count = 0};
    for (size_t i = 0; i < left; i += stride) {
        b.accounts[b.count++] = accounts[stand_in_for(i, stride, left)];
        if (b.count == VISITS_PER_BATCH || i + stride >= left) {
            tasks_visit(&b, bench, &table->calendar, &table->plan);
            b.count = 0;
        }
    }
    labels_id labels = left > 0 ? labels_of_state(bench->render.win, STATE_AWAITING) : LABELS_NONE;
    for (size_t i = 0; i < left; i++) {
        const task_account *stand_in = accounts[stand_in_for(i, stride, left)];
        if (accounts[i]->state == ACCOUNT_UNVISITED && stand_in->state >= ACCOUNT_LEAF) {
            accounts[i]->state = stand_in->state;
            track_switch(&bench->render, &accounts[i]->time, stand_in->time.open.stack, labels);
            bench->overflowed++;
        }
    }
}

static void close_window(task_table *table, workbench *bench)
{
    int64_t deadline_ns = clock_monotonic_ns() + CLOSING_BUDGET_NS;
    table->newcomers = account_count(table);
    while (table->newcomers > 0 && clock_monotonic_ns() < deadline_ns) {
        task_batch b = {.count = 0};
        choose_newcomers(table, &b, VISITS_PER_BATCH);
        tasks_visit(&b, bench, &table->calendar, &table->plan);
    }
    visit_stand_ins(table, bench);
    for (size_t i = 0; i < account_count(table); i++) {
        task_account *a = accounts_of(table)[i];
        account_hold(a, bench, bench->now);
        track_flush(&bench->render, &a->time);
        a->state = a->state == ACCOUNT_SILENT ? ACCOUNT_SILENT : ACCOUNT_UNVISITED;
    }
    begin_epoch(table);
    table->debt = table->work_before_census = 0; /* or the next window would begin blind */
}

/* Work is saved up and done in bunches, as a cold cache costs more than the reads. A census is the
 * instant at which short-lived tasks are sampled, so its newcomers are visited at once; and the
 * next one waits until visits have had as much work as it took, or have reached everyone. */
static void work(task_table *table, workbench *bench, bool closing)
{
    table->debt =
        table->debt > bench->task_work_per_tick ? table->debt - bench->task_work_per_tick : 0;
    bool is_due = table->debt == 0 || closing;
    size_t most = is_due ? VISITS_PER_BATCH : 0;
    int64_t at_start = bench->reader.work;
    if (is_due && table->census_epoch != table->epoch &&
        (closing || table->work_before_census <= 0 || table->unvisited == 0 ||
         table->visits_since_census >= account_count(table))) {
        take_census(table, bench);
        table->visits_since_census = 0;
        table->work_before_census = 2 * (bench->reader.work - at_start);
        most = VISITS_WITH_CENSUS;
    }
    excuse_running_tasks(table, bench);
    make_visits(table, bench, most);
    table->work_before_census -= bench->reader.work - at_start;
    table->debt += bench->reader.work - at_start;
}

void task_table_tick(task_table *table, workbench *bench, const thread_table *threads, bool closing)
{
    find_loops(table, threads);
    if (table->calendar.hosts.size == 0) {
        table->census_count++;
        close_unlisted(table, bench);
        table->newcomers = 0;
        table->debt = table->work_before_census = 0;
        table->calendar.census_at = bench->now;
        return;
    }
    notice_changes(table, bench);
    work(table, bench, closing);
    if (table->unvisited == 0 && table->census_epoch == table->epoch) {
        table->calendar.current_at = bench->now;
    }
    if (closing) {
        close_window(table, bench);
    }
}

void task_table_free(task_table *table)
{
    for (size_t i = 0; i < account_count(table); i++) {
        free(accounts_of(table)[i]);
    }
    buffer_free(&table->accounts);
    buffer_free(&table->rings);
    addr_map_free(&table->by_address);
    buffer_free(&table->calendar.hosts);
    read_plan_free(&table->plan);
    task_list_free(&table->census);
}
