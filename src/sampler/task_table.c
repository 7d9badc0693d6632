#include "sampler/task_table.h"

#include "base/clock.h"
#include "sampler/queued_jobs.h"

#include <stdlib.h>

/* Work is counted in visits. They are made in bunches, as a cold cache costs more than the reading.
 */
enum {
    LISTINGS_PER_VISIT = 10,
    VISITS_PER_BATCH = 64,
    VISITS_WITH_CENSUS = 256,
    STAND_INS =
        2048, /* visits that speak for all the tasks which a closing window has no time for */
};

#define CLOSING_BUDGET_NS (400 * NS_PER_MS)

typedef enum {
    ACCOUNT_UNVISITED, /* in this window */
    ACCOUNT_ELUSIVE,   /* visited, but it was moving each time */
    ACCOUNT_LEAF,      /* its open sample is what it was last seen to await */
    ACCOUNT_SILENT,    /* its time shows in other tasks' samples, or its loop is not running */
} account_state;

typedef struct {
    uintptr_t task;
    account_state state;
    uint64_t listed_in;  /* the last census */
    uint64_t visited_in; /* the last epoch */
    track time;
} account;

static size_t account_count(const task_table *table)
{
    return table->accounts.size / sizeof(account *);
}

static account **accounts_of(const task_table *table)
{
    return (account **)(void *)table->accounts.bytes;
}

static moment later_of(moment a, moment b)
{
    return a.tick > b.tick ? a : b;
}

/* Charges the time up to `until` to what the task was last seen doing. */
static void hold(account *a, workbench *bench, moment until)
{
    renderer *r = &bench->render;
    if (until.tick <= a->time.charged_until.tick) {
        return;
    }
    if (a->state == ACCOUNT_SILENT) {
        a->time.charged_until = until;
        return;
    }
    if (a->state != ACCOUNT_LEAF) {
        bool elusive = a->state == ACCOUNT_ELUSIVE;
        ++*(elusive ? &bench->unreadable : &bench->overflowed);
        track_switch(r, &a->time,
                     render_marker_stack(r, elusive ? MARKER_UNREADABLE : MARKER_OVERFLOW),
                     labels_of_state(r->win, STATE_AWAITING));
    }
    track_charge(r, &a->time, until);
}

/* A task's life is counted from the census before it was listed to the last one that listed it:
 * too much at one end, and as much too little at the other. */
static moment last_census(const task_table *table)
{
    return later_of(table->census_at, table->current_at);
}

static void close_account(task_table *table, workbench *bench, account *a)
{
    hold(a, bench, last_census(table));
    track_flush(&bench->render, &a->time);
    addr_map_remove(&table->by_address, a->task);
    free(a);
}

static account *open_account(task_table *table, uintptr_t task)
{
    account *a = table->by_address.count < 2 * (size_t)MAX_TASKS ? malloc(sizeof *a) : NULL;
    if (a == NULL || !buffer_reserve(&table->accounts, sizeof(account *)) ||
        !addr_map_put(&table->by_address, task, a)) {
        free(a);
        return NULL;
    }
    *a = (account){.task = task, .time.charged_until = last_census(table)};
    buffer_append(&table->accounts, (const void *)&a, sizeof(account *));
    table->unvisited++;
    return a;
}

static void close_unlisted(task_table *table, workbench *bench)
{
    account **accounts = accounts_of(table);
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
    table->accounts.size = kept * sizeof(account *);
}

static void take_census(task_table *table, workbench *bench)
{
    task_census *census = &table->census;
    task_census_take(census, bench->snap, bench->asyncio,
                     (const uintptr_t *)(void *)table->rings.bytes,
                     table->rings.size / sizeof(uintptr_t));
    table->census_count++;
    for (size_t i = 0; i < task_census_count(census); i++) {
        uintptr_t task = task_census_tasks(census)[i];
        account *a = addr_map_get(&table->by_address, task);
        a = a != NULL ? a : open_account(table, task);
        if (a != NULL) {
            a->listed_in = table->census_count;
        }
    }
    bench->overflowed += census->hit_limit;
    if (census->is_complete || census->hit_limit) {
        close_unlisted(table, bench);
        table->census_at = bench->now;
        table->census_epoch = table->epoch;
    }
    table->newcomers = account_count(table);
}

static void charge_leaf(account *a, workbench *bench, sampled_thread *host, const task_node *task)
{
    renderer *r = &bench->render;
    request_context request;
    request_context_read(bench->snap, task->head.context, &request);
    if (task->awaits == AWAITS_QUEUED_JOB) {
        render_marker(r, MARKER_EXECUTOR_QUEUE);
    }
    render_task_chain(r, task);
    render_saved_part(r, &host->loop.prefix);
    stack_id stack = render_stack(r);
    track_switch(r, &a->time, stack,
                 labels_of_sample(r->win, &host->labels, STATE_AWAITING, task,
                                  task->handles_exception, &request));
    a->state = ACCOUNT_LEAF;
    track_charge(r, &a->time, bench->now);
}

static sampled_thread *host_of(const task_table *table, uintptr_t loop)
{
    for (size_t i = 0; i < thread_count(&table->hosts); i++) {
        if (threads_in(&table->hosts)[i]->loop.address == loop) {
            return threads_in(&table->hosts)[i];
        }
    }
    return NULL;
}

static void charge_visit(task_table *table, workbench *bench, account *a, const task_node *task)
{
    if (a->state >= ACCOUNT_LEAF) {
        hold(a, bench, table->current_at);
    }
    sampled_thread *host = host_of(table, task->head.loop);
    bool is_running = host != NULL && host->loop.running_task == a->task;
    bool is_covered =
        host != NULL && host->loop.has_covered_tasks && task->status == TASK_EXECUTING;
    bool is_whole = task->status == TASK_SUSPENDED && task_ancestors_are_suspended(task);
    if (task->status == TASK_GONE && table->census_at.tick != bench->now.tick) {
        hold(a, bench, last_census(table));
    }
    if (task->status == TASK_GONE || host == NULL || (is_covered && !is_running) ||
        (is_whole && task->awaits == AWAITS_TASK)) {
        a->state = ACCOUNT_SILENT;
        hold(a, bench, bench->now);
    } else if (is_whole && !is_running) {
        charge_leaf(a, bench, host, task);
    } else if (a->state != ACCOUNT_LEAF) {
        a->state = ACCOUNT_ELUSIVE; /* its time waits for the next visit */
    }
}

typedef struct {
    account *accounts[VISITS_PER_BATCH];
    size_t count;
} batch;

static void choose(task_table *table, batch *b, account *a)
{
    if (a->visited_in != table->epoch) {
        a->visited_in = table->epoch;
        table->unvisited--;
        b->accounts[b->count++] = a;
    }
}

/* The youngest tasks are the likeliest to end before their turn. */
static void choose_newcomers(task_table *table, batch *b, size_t most)
{
    while (b->count < most && table->newcomers > 0) {
        account *a = accounts_of(table)[--table->newcomers];
        if (a->state == ACCOUNT_UNVISITED) {
            choose(table, b, a);
        }
    }
}

static void choose_in_turn(task_table *table, batch *b, size_t most)
{
    while (b->count < most && table->unvisited > 0) {
        table->turn %= account_count(table);
        choose(table, b, accounts_of(table)[table->turn++]);
    }
}

static void fetch_contexts(snapshot *snap, const task_node *const *tasks, size_t count)
{
    size_t deferrals;
    do {
        snapshot_fetch(snap);
        deferrals = snapshot_deferrals(snap);
        for (size_t i = 0; i < count; i++) {
            request_context unused;
            if (tasks[i]->status == TASK_SUSPENDED && tasks[i]->awaits != AWAITS_TASK) {
                request_context_read(snap, tasks[i]->head.context, &unused);
            }
        }
    } while (snapshot_deferrals(snap) != deferrals);
}

/* If no loop has begun or ended a step since its thread was read, no chain can have moved. */
static bool loops_stood_still(const task_table *table, snapshot *snap)
{
    size_t count = thread_count(&table->hosts);
    sampled_thread **hosts = threads_in(&table->hosts);
    bool still = true;
    for (int pass = 0; pass < 2; pass++, snapshot_fetch(snap)) { /* the first only asks */
        still = true;
        for (size_t i = 0; i < count; i++) {
            thread_state then = {.address = hosts[i]->address,
                                 .context_switches = hosts[i]->loop.context_switches};
            still &= thread_is_in_same_context(snap, &then);
        }
    }
    return still;
}

static void visit(task_table *table, workbench *bench, const batch *b)
{
    const task_node *tasks[VISITS_PER_BATCH];
    task_graph_reset(bench->graph);
    for (size_t i = 0; i < b->count; i++) {
        tasks[i] = task_graph_add(bench->graph, b->accounts[i]->task);
    }
    snapshot_reset(bench->snap, true);
    task_graph_read(bench->graph, bench->snap, bench->asyncio);
    fetch_contexts(bench->snap, tasks, b->count);
    if (!loops_stood_still(table, bench->snap)) {
        task_graph_confirm(bench->graph, bench->asyncio);
    }
    for (size_t i = 0; i < b->count; i++) {
        charge_visit(table, bench, b->accounts[i], tasks[i]);
    }
}

/* Returns how many it made. */
static size_t make_visits(task_table *table, workbench *bench, size_t most)
{
    size_t made = 0;
    while (made < most && table->unvisited > 0) {
        batch b = {.count = 0};
        /* The last batch of a bunch, and a share of any other, is kept for the tasks that stay. */
        choose_newcomers(table, &b,
                         made + VISITS_PER_BATCH < most ? VISITS_PER_BATCH
                                                        : VISITS_PER_BATCH * 3 / 4);
        choose_in_turn(table, &b, VISITS_PER_BATCH);
        visit(table, bench, &b);
        made += b.count;
    }
    return made;
}

static void begin_epoch(task_table *table)
{
    table->epoch++;
    table->unvisited = account_count(table);
}

static void find_loops(task_table *table, const thread_table *threads)
{
    table->hosts.size = table->rings.size = 0;
    for (size_t i = 0; i < thread_count(&threads->hot); i++) {
        sampled_thread *t = threads_in(&threads->hot)[i];
        if (t->loop.address != 0) {
            buffer_append(&table->hosts, (const void *)&t, sizeof(sampled_thread *));
        }
        if (t->ring.head != 0) {
            buffer_append(&table->rings, &t->ring.head, sizeof t->ring.head);
        }
    }
}

/* This tick is in their threads' samples. */
static void excuse_running_tasks(task_table *table, const workbench *bench)
{
    for (size_t i = 0; i < thread_count(&table->hosts); i++) {
        uintptr_t task = threads_in(&table->hosts)[i]->loop.running_task;
        account *a = task != 0 ? addr_map_get(&table->by_address, task) : NULL;
        /* One that began since the last census is opened now, or this tick would count twice. */
        if (task != 0 && a == NULL) {
            a = open_account(table, task);
        }
        if (a != NULL) {
            a->time.charged_until.ns += bench->now.ns - bench->previous.ns;
            a->time.charged_until.tick++;
        }
    }
}

static bool has_running_task(const task_table *table)
{
    for (size_t i = 0; i < thread_count(&table->hosts); i++) {
        if (threads_in(&table->hosts)[i]->loop.running_task != 0) {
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

/* Visits one in every few of the tasks that are left, and gives its stack to its neighbours. */
static void visit_stand_ins(task_table *table, workbench *bench)
{
    account **accounts = accounts_of(table);
    size_t left = table->newcomers;
    size_t stride = (left / STAND_INS) + 1;
    batch b = {.count = 0};
    for (size_t i = 0; i < left; i += stride) {
        b.accounts[b.count++] = accounts[i];
        if (b.count == VISITS_PER_BATCH || i + stride >= left) {
            visit(table, bench, &b);
            b.count = 0;
        }
    }
    labels_id labels = left > 0 ? labels_of_state(bench->render.win, STATE_AWAITING) : LABELS_NONE;
    for (size_t i = 0; i < left; i++) {
        const account *stand_in = accounts[i - (i % stride)];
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
        batch b = {.count = 0};
        choose_newcomers(table, &b, VISITS_PER_BATCH);
        visit(table, bench, &b);
    }
    visit_stand_ins(table, bench);
    for (size_t i = 0; i < account_count(table); i++) {
        account *a = accounts_of(table)[i];
        hold(a, bench, bench->now);
        track_flush(&bench->render, &a->time);
        a->state = a->state == ACCOUNT_SILENT ? ACCOUNT_SILENT : ACCOUNT_UNVISITED;
    }
    begin_epoch(table);
}

/* A census is the instant at which short-lived tasks are sampled, so its newcomers are visited at
 * once. With many tasks, the next one waits until visits have had as much work as it took. */
static void work(task_table *table, workbench *bench, bool closing)
{
    size_t most = VISITS_PER_BATCH;
    if (table->census_epoch != table->epoch &&
        (closing || table->visits_before_census <= 0 || table->unvisited == 0)) {
        take_census(table, bench);
        table->visits_before_census = (int64_t)account_count(table) / LISTINGS_PER_VISIT;
        table->debt += table->visits_before_census;
        most = VISITS_WITH_CENSUS;
    }
    int64_t made = (int64_t)make_visits(table, bench, most);
    table->visits_before_census -= made;
    table->debt += made;
}

void task_table_tick(task_table *table, workbench *bench, const thread_table *threads, bool closing)
{
    find_loops(table, threads);
    if (table->hosts.size == 0) {
        table->census_count++;
        close_unlisted(table, bench);
        table->newcomers = 0;
        table->debt = table->visits_before_census = 0;
        table->census_at = bench->now;
        return;
    }
    notice_changes(table, bench);
    excuse_running_tasks(table, bench);
    table->debt =
        table->debt > bench->task_visits_per_tick ? table->debt - bench->task_visits_per_tick : 0;
    if (table->debt == 0 || closing) {
        work(table, bench, closing);
    }
    if (table->unvisited == 0 && table->census_epoch == table->epoch) {
        table->current_at = bench->now;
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
    buffer_free(&table->hosts);
    task_census_free(&table->census);
}
