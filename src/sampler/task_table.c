#include "sampler/task_table.h"

#include "base/hash.h"
#include "base/private_heap.h"
#include "context/queued_jobs.h"
#include "os/clock.h"
#include "sampler/task_batch.h"

enum {
    READS_AFTER_LISTING = 256,
    REPRESENTATIVES = 8192, /* read in place of those that a closing window has no time for */
};

#define CLOSING_BUDGET_NS (400 * NS_PER_MS)

static void remove_task(task_table *table, tick_state *tick, sampled_task *t)
{
    sampled_task_charge(t, tick, tasks_estimate_change(&table->shared, tick->now));
    open_sample_flush(&t->open, tick->win);
    addr_map_remove(&table->by_address, t->address);
    private_free(t);
}

static sampled_task *add_task(task_table *table, uintptr_t task, moment since)
{
    sampled_task *t =
        table->by_address.count < 2 * (size_t)MAX_TASKS ? private_malloc(sizeof *t) : NULL;
    if (t == NULL || !buffer_reserve(&table->tasks, sizeof(sampled_task *)) ||
        !addr_map_put(&table->by_address, task, t)) {
        private_free(t);
        return NULL;
    }
    *t = (sampled_task){.address = task, .open.charged_until = since};
    buffer_append(&table->tasks, (const void *)&t, sizeof(sampled_task *));
    table->unread++;
    return t;
}

static void remove_unlisted(task_table *table, tick_state *tick)
{
    sampled_task **tasks = tasks_of(table);
    size_t kept = 0;
    size_t turn = table->turn;
    for (size_t i = 0; i < task_count(table); i++) {
        if (tasks[i]->listed_in == table->list_number) {
            tasks[kept++] = tasks[i];
            continue;
        }
        table->turn -= i < turn;
        table->unread -= tasks[i]->read_in != table->epoch;
        remove_task(table, tick, tasks[i]);
    }
    table->tasks.size = kept * sizeof(sampled_task *);
}

static void read_task_list(task_table *table, tick_state *tick)
{
    task_list *list = &table->list;
    stack_reader *reader = table->shared.reader;
    task_list_read(list, reader->snap, reader->asyncio, BUFFER_ITEMS(table->rings, uintptr_t),
                   BUFFER_COUNT(table->rings, uintptr_t));
    moment boundary = tasks_estimate_change(&table->shared, tick->now);
    table->list_number++;
    for (size_t i = 0; i < task_list_count(list); i++) {
        uintptr_t task = task_list_tasks(list)[i];
        sampled_task *t = addr_map_get(&table->by_address, task);
        t = t != NULL ? t : add_task(table, task, boundary);
        if (t != NULL) {
            t->listed_in = table->list_number;
        }
    }
    if (list->hit_limit) { /* we cannot tell how many more there are, only that there is one */
        sampled_task unlisted = {.open.charged_until = table->shared.listed_at};
        sampled_task_charge(&unlisted, tick, tick->now);
        open_sample_flush(&unlisted.open, tick->win);
    }
    if (list->is_complete || list->hit_limit) {
        remove_unlisted(table, tick);
        table->shared.listed_at = tick->now;
        table->list_epoch = table->epoch;
    }
    table->new_below = task_count(table);
}

static void choose(task_table *table, task_batch *b, sampled_task *t)
{
    if (t->read_in != table->epoch) {
        t->read_in = table->epoch;
        table->unread--;
        b->tasks[b->count++] = t;
    }
}

/* The youngest tasks are the likeliest to end before their turn. */
static void choose_new(task_table *table, task_batch *b, size_t most)
{
    while (b->count < most && table->new_below > 0) {
        sampled_task *t = tasks_of(table)[--table->new_below];
        if (t->found == FOUND_NOT_READ) {
            choose(table, b, t);
        }
    }
}

static void choose_in_turn(task_table *table, task_batch *b, size_t most)
{
    while (b->count < most && table->unread > 0) {
        table->turn = table->turn < task_count(table) ? table->turn : 0;
        choose(table, b, tasks_of(table)[table->turn++]);
    }
}

static void read_tasks(task_table *table, tick_state *tick, size_t most)
{
    for (size_t made = 0; made < most && table->unread > 0; made += TASKS_PER_BATCH) {
        task_batch b = {.count = 0};
        /* Part of the last batch is reserved for long-lived tasks. */
        bool is_last = made + TASKS_PER_BATCH >= most;
        choose_new(table, &b, is_last ? TASKS_PER_BATCH * 3 / 4 : TASKS_PER_BATCH);
        choose_in_turn(table, &b, TASKS_PER_BATCH);
        task_batch_read(&b, tick, &table->shared);
        table->reads_since_listing += b.count;
    }
}

static void begin_epoch(task_table *table)
{
    table->epoch++;
    table->unread = task_count(table);
}

static void find_loops(task_table *table, const thread_table *threads)
{
    table->shared.loop_threads.size = table->rings.size = 0;
    for (size_t i = 0; i < thread_count(&threads->hot); i++) {
        sampled_thread *t = threads_in(&threads->hot)[i];
        if (t->loop.address != 0) {
            buffer_append(&table->shared.loop_threads, (const void *)&t, sizeof(sampled_thread *));
        }
        if (t->ring.head != 0) {
            buffer_append(&table->rings, &t->ring.head, sizeof t->ring.head);
        }
    }
}

/* A running task's time at this tick is already in its thread's sample. */
static void skip_running_tasks(task_table *table, const tick_state *tick)
{
    for (size_t i = 0; i < thread_count(&table->shared.loop_threads); i++) {
        uintptr_t task = threads_in(&table->shared.loop_threads)[i]->loop.running_task;
        sampled_task *t = task != 0 ? addr_map_get(&table->by_address, task) : NULL;
        if (t != NULL) {
            t->open.charged_until.ns += tick->now.ns - tick->previous.ns;
            t->open.charged_until.tick++;
        }
    }
}

static bool has_running_task(const task_table *table)
{
    for (size_t i = 0; i < thread_count(&table->shared.loop_threads); i++) {
        if (threads_in(&table->shared.loop_threads)[i]->loop.running_task != 0) {
            return true;
        }
    }
    return false;
}

static void notice_changes(task_table *table, bool changed)
{
    /* A job can start, and a span end, on another thread while the loop sleeps. */
    uint64_t outside_version = queued_jobs_version() + spans_version();
    changed = changed || table->epoch == 0 || outside_version != table->outside_version;
    table->outside_version = outside_version;
    if (!changed && has_running_task(table)) { /* one long step can still create tasks */
        snapshot_reset(table->shared.reader->snap, false);
        uint64_t version =
            task_registry_version(table->shared.reader->snap, table->shared.reader->asyncio);
        changed = version != table->registry_version;
        table->registry_version = version;
    }
    if (changed) {
        begin_epoch(table);
    }
}

/* Not always the first of its row, which would be biased: programs create tasks in patterns. */
static size_t representative_of(size_t index, size_t stride, size_t count)
{
    size_t row = index - (index % stride);
    return row + (hash_mix(count, row) % (count - row < stride ? count - row : stride));
}

/* Reads one in every few of the tasks that are left, and gives its stack to its neighbours. */
static void read_representatives(task_table *table, tick_state *tick)
{
    sampled_task **tasks = tasks_of(table);
    size_t left = table->new_below;
    size_t stride = (left / REPRESENTATIVES) + 1;
    task_batch b = {.count = 0};
    for (size_t i = 0; i < left; i += stride) {
        b.tasks[b.count++] = tasks[representative_of(i, stride, left)];
        if (b.count == TASKS_PER_BATCH || i + stride >= left) {
            task_batch_read(&b, tick, &table->shared);
            b.count = 0;
        }
    }
    labels_id labels = left > 0 ? labels_of_state(tick->win, STATE_AWAITING) : LABELS_NONE;
    for (size_t i = 0; i < left; i++) {
        const sampled_task *representative = tasks[representative_of(i, stride, left)];
        if (tasks[i]->found == FOUND_NOT_READ && sampled_task_was_read(representative)) {
            tasks[i]->found = representative->found;
            open_sample_switch(&tasks[i]->open, tick->win, representative->open.current.stack,
                               labels);
            tick->overflowed++;
        }
    }
}

static void close_window(task_table *table, tick_state *tick)
{
    int64_t deadline_ns = clock_monotonic_ns() + CLOSING_BUDGET_NS;
    table->new_below = task_count(table);
    while (table->new_below > 0 && clock_monotonic_ns() < deadline_ns) {
        task_batch b = {.count = 0};
        choose_new(table, &b, TASKS_PER_BATCH);
        task_batch_read(&b, tick, &table->shared);
    }
    read_representatives(table, tick);
    for (size_t i = 0; i < task_count(table); i++) {
        sampled_task *t = tasks_of(table)[i];
        sampled_task_charge(t, tick, tick->now);
        open_sample_flush(&t->open, tick->win);
        t->found = t->found == FOUND_NO_SAMPLE ? FOUND_NO_SAMPLE : FOUND_NOT_READ;
    }
    begin_epoch(table);
    table->debt = table->work_before_listing = 0; /* or the next window would start with no reads */
}

/* Work is saved up and done in bursts, as a cold cache costs more than the reads. Short-lived tasks
 * are sampled at the instant of a listing, so its new tasks are read at once. The next listing
 * waits until reads have had as much work as this one took, or have reached every task. */
static void spend_budget(task_table *table, tick_state *tick, bool closing)
{
    table->debt = table->debt > table->work_per_tick ? table->debt - table->work_per_tick : 0;
    bool is_due = table->debt == 0 || closing;
    size_t most = is_due ? TASKS_PER_BATCH : 0;
    const int64_t *done = &table->shared.reader->memory.work;
    int64_t at_start = *done;
    if (is_due && table->list_epoch != table->epoch &&
        (closing || table->work_before_listing <= 0 || table->unread == 0 ||
         table->reads_since_listing >= task_count(table))) {
        read_task_list(table, tick);
        table->reads_since_listing = 0;
        table->work_before_listing = 2 * (*done - at_start);
        most = READS_AFTER_LISTING;
    }
    skip_running_tasks(table, tick);
    read_tasks(table, tick, most);
    table->work_before_listing -= *done - at_start;
    table->debt += *done - at_start;
}

void task_table_tick(task_table *table, tick_state *tick, const thread_table *threads,
                     bool may_have_changed, bool closing)
{
    find_loops(table, threads);
    if (table->shared.loop_threads.size == 0) {
        table->list_number++;
        remove_unlisted(table, tick);
        table->new_below = 0;
        table->debt = table->work_before_listing = 0;
        table->shared.listed_at = tick->now;
        return;
    }
    uint64_t failures = snapshot_failures(table->shared.reader->snap);
    notice_changes(table, may_have_changed);
    spend_budget(table, tick, closing);
    if (snapshot_failures(table->shared.reader->snap) != failures) {
        begin_epoch(table); /* or nothing would be read again for as long as the loops sleep */
    }
    if (table->unread == 0 && table->list_epoch == table->epoch) {
        table->shared.current_at = tick->now;
    }
    if (closing) {
        close_window(table, tick);
    }
}

void task_table_free(task_table *table)
{
    for (size_t i = 0; i < task_count(table); i++) {
        private_free(tasks_of(table)[i]);
    }
    buffer_free(&table->tasks);
    buffer_free(&table->rings);
    addr_map_free(&table->by_address);
    buffer_free(&table->shared.loop_threads);
    read_plan_free(&table->shared.plan);
    task_list_free(&table->list);
}
