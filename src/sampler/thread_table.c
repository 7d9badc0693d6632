#include "sampler/thread_table.h"

#include "base/private_heap.h"
#include "os/clock.h"
#include "os/thread.h"
#include "sampler/thread_cpu.h"
#include "sampler/thread_poll.h"

enum {
    COLD_POLLS_PER_TICK = 2,
    FEW_COLD_THREADS = 6,          /* so few are cheaper to poll than to search */
    SEARCH_CREDIT_PER_TICK = 4,    /* polls that may be spent on searches that find nothing */
    TICKS_BETWEEN_CPU_CHECKS = 16, /* for a thread that wakes in C, without taking the GIL */
    THREAD_CLOCKS_PER_TICK = 160,
    CLOCK_READS_IN_A_ROW = 4,
};

#define COOLS_AFTER_NS (100 * NS_PER_MS)
#define MIN_WAKEUP_CPU_NS (6 * NS_PER_US)
#define CPU_OF_REAL_WORK_NS (250 * NS_PER_US)
#define LEAST_FOREIGN_CPU_REPORTED_NS (200 * NS_PER_US) /* less is only skew between clocks */

static buffer *list_of(thread_table *table, const sampled_thread *t)
{
    return t->is_cold ? &table->cold : &table->hot;
}

static void add_to_list(thread_table *table, sampled_thread *t, bool cold)
{
    t->is_cold = cold;
    t->slot = thread_count(list_of(table, t));
    /* This cannot fail, as add() has reserved room. */
    buffer_append(list_of(table, t), (const void *)&t, sizeof(sampled_thread *));
}

static void remove_from_list(thread_table *table, const sampled_thread *t)
{
    buffer *list = list_of(table, t);
    sampled_thread *last = threads_in(list)[thread_count(list) - 1];
    threads_in(list)[t->slot] = last;
    last->slot = t->slot;
    list->size -= sizeof(sampled_thread *);
}

static void move(thread_table *table, sampled_thread *t, bool cold)
{
    if (t->is_cold != cold) {
        remove_from_list(table, t);
        add_to_list(table, t, cold);
    }
}

void thread_table_read_soon(thread_table *table, sampled_thread *t)
{
    t->must_read = true;
    move(table, t, false);
}

static sampled_thread *find(const thread_table *table, uintptr_t address, uint64_t id)
{
    sampled_thread *t = addr_map_get(&table->by_address, address);
    return t != NULL && t->id == id ? t : NULL;
}

void thread_table_take_event(thread_table *table, const tick_state *tick, const event *drained,
                             const window *source)
{
    sampled_thread *t = find(table, drained->cpu.thread, drained->cpu.thread_id);
    if (t != NULL) {
        thread_cpu_take_event(t, tick, &table->shared, drained, source);
        move(table, t, false);
    }
}

static void charge_ended_jobs(thread_table *table, const tick_state *tick)
{
    ended_job ended;
    for (uint64_t until = ended_jobs_count();
         table->jobs_read < until && ended_jobs_read(&table->jobs_read, &ended);) {
        thread_cpu_charge_ended_job(find(table, ended.thread_state, ended.thread_id), tick,
                                    &table->shared, &ended);
    }
}

static void remove_thread(thread_table *table, tick_state *tick, sampled_thread *t)
{
    charge_ended_jobs(table, tick); /* while it is known how much of its last job is charged */
    sampled_thread_flush(t, tick, &table->shared, tick->previous);
    account_note_ended(&table->shared.accounts, t->account);
    sampled_thread_save_clock(t, &table->shared);
    table->tasks_may_have_changed |= t->loop.address != 0 || t->ring != 0;
    addr_map_remove(&table->by_address, t->address);
    remove_from_list(table, t);
    sampled_thread_free(t);
}

/* False when out of memory. */
static bool add(thread_table *table, tick_state *tick, const thread_state *state)
{
    sampled_thread *t = addr_map_get(&table->by_address, state->address);
    if (t != NULL && t->id == state->id) {
        return true;
    }
    if (t != NULL) {
        remove_thread(table, tick, t);
    }
    size_t count = table->by_address.count;
    t = count < MAX_THREADS ? private_calloc(1, sizeof *t) : NULL;
    /* With room for everyone in both lists, moving between them cannot fail. */
    size_t bytes = (count + 1) * sizeof(sampled_thread *);
    if (t == NULL || !buffer_reserve(&table->hot, bytes - table->hot.size) ||
        !buffer_reserve(&table->cold, bytes - table->cold.size) ||
        !addr_map_put(&table->by_address, state->address, t)) {
        tick->overflowed++;
        private_free(t);
        return count >= MAX_THREADS;
    }
    t->address = state->address;
    t->id = state->id;
    t->open.charged_until = tick->previous;
    t->ran_at_ns = tick->previous.ns;
    if (tick->now.tick == 0) {
        sampled_thread_start_clock(t, state);
    }
    add_to_list(table, t, false);
    return true;
}

/* New threads join at the head of the list, so the walk ends at the first one that we know. */
static void discover(thread_table *table, tick_state *tick, const thread_list *list)
{
    uint64_t newest_id = table->newest_id;
    thread_state newer = {.id = UINT64_MAX};
    thread_state state;
    uintptr_t address = list->newest;
    for (size_t steps = 0; address != 0 && steps < 2 * (size_t)MAX_THREADS; steps++) {
        snapshot_reset(table->shared.reader->snap, false);
        if (!thread_state_read(table->shared.reader->snap, address, &state) ||
            state.id >= newer.id || state.newer != newer.address) {
            return; /* the list changed under us, or a read failed: the next tick walks it again */
        }
        if (state.id <= table->newest_id) {
            break;
        }
        if (!add(table, tick, &state)) {
            return;
        }
        newest_id = state.id > newest_id ? state.id : newest_id;
        newer = state;
        address = state.older;
    }
    table->newest_id = newest_id;
    table->known = *list;
}

static void find_new_threads(thread_table *table, tick_state *tick)
{
    threads_shared *shared = &table->shared;
    thread_list list;
    interpreter_peek(&list, &shared->gil);
    if (list.newest != table->known.newest || list.last_id != table->known.last_id) {
        discover(table, tick, &list);
    }
}

static int64_t foreign_cpu_ns(const thread_table *table)
{
    int64_t ours_ns = profiler_threads_cpu_ns();
    return clock_process_cpu_ns() - ours_ns - table->shared.charged_cpu_ns;
}

void thread_table_start(thread_table *table, tick_state *tick)
{
    table->shared.clocks_are_fine = clock_cpu_is_fine();
    table->jobs_read = ended_jobs_count();
    find_new_threads(table, tick);
    table->foreign_cpu_ns = table->reported_foreign_cpu_ns = foreign_cpu_ns(table);
}

static bool may_cool(const thread_table *table, const tick_state *tick, const sampled_thread *t)
{
    return table->shared.clocks_are_fine && tick->now.ns - t->ran_at_ns > COOLS_AFTER_NS &&
           (t->activity.state == STATE_BLOCKED || !t->has_begun) && t->loop.address == 0 &&
           t->ring == 0 && !t->read_has_failed;
}

/* The thread may leave its list, and the last one of that list take its slot. */
static poll_result poll_thread(thread_table *table, tick_state *tick, sampled_thread *t)
{
    if (t->polled_at == tick->now.tick) {
        return POLL_IDLE;
    }
    t->polled_at = tick->now.tick;
    poll_result result = thread_poll(t, tick, &table->shared);
    table->tasks_may_have_changed |= t->tasks_may_have_changed;
    t->tasks_may_have_changed = false;
    if (result == POLL_GONE) {
        remove_thread(table, tick, t);
    } else {
        move(table, t, may_cool(table, tick, t));
    }
    return result;
}

/* Polls up to `count` cold threads, in turn, until they have explained `enough_ns` of CPU. Returns
 * whether any had run. */
static bool poll_cold(thread_table *table, tick_state *tick, size_t count, int64_t enough_ns)
{
    bool found = false;
    int64_t before_ns = table->shared.charged_cpu_ns;
    for (;
         count > 0 && table->cold.size > 0 && table->shared.charged_cpu_ns - before_ns < enough_ns;
         count--) {
        table->cold_turn %= thread_count(&table->cold);
        size_t size = table->cold.size;
        found |= poll_thread(table, tick, threads_in(&table->cold)[table->cold_turn]) != POLL_IDLE;
        table->cold_turn += table->cold.size == size;
    }
    return found;
}

/* A thread must take the GIL to change its stack, and CPython counts each time that the GIL changes
 * hands. Reading the process's clock has the kernel visit every thread, so it has a budget. */
static bool is_cpu_check_due(thread_table *table, const tick_state *tick)
{
    const gil_state *gil = &table->shared.gil;
    int64_t count = (int64_t)table->by_address.count;
    int64_t debt = table->clock_debt - THREAD_CLOCKS_PER_TICK;
    table->clock_debt = debt > 0 ? debt : 0;
    int64_t quiet_ticks = tick->now.tick - table->cpu_checked_at;
    bool is_due = !gil->enabled || gil->switches != table->searched_switches ||
                  table->suspects_a_wakeup ||
                  (quiet_ticks >= TICKS_BETWEEN_CPU_CHECKS &&
                   quiet_ticks >= count / TICKS_BETWEEN_CPU_CHECKS);
    if (!is_due || table->clock_debt > CLOCK_READS_IN_A_ROW * count) {
        return false;
    }
    table->searched_switches = gil->switches;
    table->cpu_checked_at = tick->now.tick;
    table->clock_debt += count;
    return true;
}

/* After a search that finds nothing, the next one must wait. Threads that Python does not know,
 * such as a BLAS pool's, would otherwise start one at every tick. Large and small amounts of
 * unexplained CPU have separate budgets, so that noise cannot hide real work. */
static void check_cold(thread_table *table, tick_state *tick)
{
    poll_cold(table, tick, COLD_POLLS_PER_TICK, INT64_MAX);
    int64_t count = (int64_t)thread_count(&table->cold);
    for (int i = 0; i < 2; i++) {
        table->search_debt[i] -= table->search_debt[i] > 0 ? SEARCH_CREDIT_PER_TICK : 0;
    }
    if (!is_cpu_check_due(table, tick)) {
        return;
    }
    int64_t foreign_ns = foreign_cpu_ns(table);
    int64_t unexplained_ns = foreign_ns - table->foreign_cpu_ns - MIN_WAKEUP_CPU_NS;
    bool is_much = unexplained_ns > CPU_OF_REAL_WORK_NS;
    /* A small amount may be a hot thread's, used after we read its clock. So it must show twice. */
    bool is_certain = is_much || table->suspects_a_wakeup;
    table->suspects_a_wakeup = unexplained_ns > 0 && !is_certain;
    if (unexplained_ns < -2 * MIN_WAKEUP_CPU_NS) {
        table->foreign_cpu_ns = foreign_ns; /* a thread that was taken for foreign has been found */
    }
    if (unexplained_ns <= 0 || !is_certain || table->search_debt[is_much] > 0) {
        return;
    }
    int64_t charged_ns = table->shared.charged_cpu_ns;
    if (!poll_cold(table, tick, (size_t)count, unexplained_ns)) {
        table->search_debt[is_much] = count;
    }
    /* What a complete search leaves unexplained belongs to threads that we do not know. */
    int64_t left_ns = foreign_ns - (table->shared.charged_cpu_ns - charged_ns);
    table->foreign_cpu_ns = left_ns > table->foreign_cpu_ns ? left_ns : table->foreign_cpu_ns;
}

/* Oldest first, so that an ended state saves its clock before its thread's next state is read. */
static void poll_hot(thread_table *table, tick_state *tick)
{
    for (size_t i = 0; i < thread_count(&table->hot);) {
        size_t size = table->hot.size;
        poll_thread(table, tick, threads_in(&table->hot)[i]);
        i += table->hot.size == size;
    }
}

bool thread_table_tick(thread_table *table, tick_state *tick, bool everyone)
{
    table->tasks_may_have_changed = false;
    everyone |= thread_count(&table->cold) <= FEW_COLD_THREADS;
    while (everyone && table->cold.size > 0) {
        move(table, threads_in(&table->cold)[0], false);
    }
    poll_hot(table, tick);

    find_new_threads(table, tick);
    sampled_thread *holder = addr_map_get(&table->by_address, table->shared.gil.last_holder);
    if (holder != NULL) {
        move(table, holder, false);
    }
    poll_hot(table, tick);
    if (!everyone) {
        check_cold(table, tick);
    }
    charge_ended_jobs(table, tick);
    return table->tasks_may_have_changed;
}

void thread_table_charge_jobs(thread_table *table, const tick_state *tick)
{
    charge_ended_jobs(table, tick);
    for (size_t i = 0; i < table->by_address.count; i++) {
        thread_cpu_charge_running_job(nth_thread(table, i), tick, &table->shared);
    }
    charge_ended_jobs(table, tick); /* one may have ended since the first call */
}

int64_t thread_table_settle_cpu(thread_table *table, const tick_state *tick)
{
    int64_t foreign_ns = foreign_cpu_ns(table) - table->reported_foreign_cpu_ns;
    int64_t of_ours_ns =
        cpu_accounts_settle(&table->shared.accounts, tick->win, tick->period_ns, foreign_ns);
    if (foreign_ns - of_ours_ns < LEAST_FOREIGN_CPU_REPORTED_NS) {
        return of_ours_ns;
    }
    window_add(tick->win, GROUP_TIME,
               &(sample){.stack = marker_stack(tick->win, MARKER_OTHER_THREADS),
                         .labels = labels_of_state(tick->win, STATE_UNKNOWN),
                         .values[VALUE_CPU_TIME] = foreign_ns - of_ours_ns});
    return foreign_ns;
}

void thread_table_close_window(thread_table *table, tick_state *tick)
{
    while (table->cold.size > 0) {
        move(table, threads_in(&table->cold)[0], false);
    }
    thread_table_charge_jobs(table, tick);
    for (size_t i = 0; i < thread_count(&table->hot); i++) {
        sampled_thread_flush(threads_in(&table->hot)[i], tick, &table->shared, tick->now);
        sampled_thread_forget_window(threads_in(&table->hot)[i]);
    }
    table->reported_foreign_cpu_ns += thread_table_settle_cpu(table, tick);
    cpu_accounts_reset(&table->shared.accounts);
}

void thread_table_free(thread_table *table)
{
    for (size_t i = 0; i < table->by_address.count; i++) {
        sampled_thread_free(nth_thread(table, i));
    }
    buffer_free(&table->hot);
    buffer_free(&table->cold);
    addr_map_free(&table->by_address);
    cpu_accounts_reset(&table->shared.accounts);
}
