#include "sampler/thread_table.h"

#include "base/private_heap.h"
#include "os/clock.h"
#include "os/thread.h"
#include "sampler/thread_cpu.h"
#include "sampler/thread_poll.h"

enum {
    WALKS_PER_TICK = 3, /* of a list that keeps changing */
    ROUNDS_TO_CATCH_UP = 3,
    MOST_HOT_FOR_REQUESTS = 64,
};

#define COOLS_AFTER_NS (100 * NS_PER_MS)
#define SLOW_REQUEST_HOT_NS (10 * NS_PER_S) /* or endless streams would take every place */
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
    sampled_thread_flush(t, tick, &table->shared,
                         thread_rest_estimate_end(&t->rest, &t->open, tick));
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
    t->ran_at_ns = t->waiting.stood_since_ns = tick->previous.ns;
    if (tick->now.tick == 0) {
        sampled_thread_start_clock(t, state);
    }
    add_to_list(table, t, false);
    return true;
}

/* New threads join at the head of the list, so the walk ends at the first one that we know.
 * False if the list changed under us, or a read failed. */
static bool discover(thread_table *table, tick_state *tick, const thread_list *list)
{
    uint64_t newest_id = table->newest_id;
    thread_state newer = {.id = UINT64_MAX};
    thread_state state;
    uintptr_t address = list->newest;
    for (size_t steps = 0; address != 0 && steps < 2 * (size_t)MAX_THREADS; steps++) {
        snapshot_reset(table->shared.reader->snap, false);
        if (!thread_state_read(table->shared.reader->snap, address, &state) ||
            state.id >= newer.id || state.newer != newer.address) {
            return false;
        }
        if (state.id <= table->newest_id) {
            break;
        }
        if (!add(table, tick, &state)) {
            return false;
        }
        newest_id = state.id > newest_id ? state.id : newest_id;
        newer = state;
        address = state.older;
    }
    table->newest_id = newest_id;
    table->known = *list;
    return true;
}

static void find_new_threads(thread_table *table, tick_state *tick)
{
    for (int i = 0; i < WALKS_PER_TICK; i++) {
        thread_list list;
        interpreter_peek(&list, &table->shared.gil);
        if ((list.newest == table->known.newest && list.last_id == table->known.last_id) ||
            discover(table, tick, &list)) {
            return;
        }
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
    wake_search_start(&table->search, tick);
    table->reported_foreign_cpu_ns = foreign_cpu_ns(table);
}

static bool has_rested(const tick_state *tick, const sampled_thread *t)
{
    return tick->now.ns - t->ran_at_ns > COOLS_AFTER_NS &&
           (t->activity.state == STATE_BLOCKED || !t->has_begun) && t->loop.address == 0 &&
           t->ring == 0;
}

/* A request that has slept long enough to cool is slow, or may yet be. */
static bool is_in_slow_request(const thread_table *table, const tick_state *tick,
                               const sampled_thread *t)
{
    return t->request != 0 && thread_count(&table->hot) <= MOST_HOT_FOR_REQUESTS &&
           tick->now.ns + tick->frozen_ns - SLOW_REQUEST_HOT_NS < t->slow_at_ns;
}

/* The GIL's last holder stays hot, as it can take the GIL again without that counting as a switch.
 */
static bool may_cool(const thread_table *table, const tick_state *tick, const sampled_thread *t)
{
    return has_rested(tick, t) && !t->read_has_failed &&
           t->address != table->shared.gil.last_holder && !is_in_slow_request(table, tick, t);
}

/* The thread may leave its list, and the last one of that list take its slot. */
static void poll_thread(thread_table *table, tick_state *tick, sampled_thread *t)
{
    poll_result result = POLL_IDLE;
    if (t->polled_at != tick->now.tick) {
        t->polled_at = tick->now.tick;
        thread_before before = wake_search_before_poll(&table->search, t, has_rested(tick, t));
        result = thread_poll(t, tick, &table->shared);
        wake_search_learn(&table->search, tick, &before, t, result);
    }
    table->tasks_may_have_changed |= t->tasks_may_have_changed;
    t->tasks_may_have_changed = false;
    if (result == POLL_GONE) {
        remove_thread(table, tick, t);
    } else {
        t->rest.one_in = t->rest.one_in_if_tripped = 0;
        move(table, t, may_cool(table, tick, t));
    }
}

static void search_cold(thread_table *table, tick_state *tick)
{
    threads_shared *shared = &table->shared;
    search_pass pass = wake_search_begin(&table->search, tick, shared, thread_count(&table->cold));
    while (pass.left > 0) {
        sampled_thread *picked[SEARCH_BATCH];
        size_t count =
            wake_search_next(&pass, &shared->reader->memory, threads_in(&table->cold), picked);
        for (size_t i = 0; i < count; i++) {
            poll_thread(table, tick, picked[i]);
        }
    }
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

/* Threads start and end while others are being read. Going from the newest, a tick finds too few
 * short-lived ones. Going from the oldest until it has caught up, it finds as many too many. So
 * ticks take turns: the others leave the new threads to poll_hot(). */
static void catch_up_with_new_threads(thread_table *table, tick_state *tick)
{
    for (int round = 0; round < ROUNDS_TO_CATCH_UP; round++) {
        size_t known = thread_count(&table->hot);
        find_new_threads(table, tick);
        size_t count = thread_count(&table->hot);
        for (size_t i = count; i > known; i--) {
            poll_thread(table, tick, threads_in(&table->hot)[i - 1]);
        }
        if (count <= known + 1) {
            return;
        }
    }
}

bool thread_table_tick(thread_table *table, tick_state *tick, bool everyone)
{
    table->tasks_may_have_changed = false;
    while (everyone && table->cold.size > 0) {
        move(table, threads_in(&table->cold)[0], false);
    }
    poll_hot(table, tick);

    if (tick->now.tick % 2 == 0) {
        catch_up_with_new_threads(table, tick);
    } else {
        find_new_threads(table, tick);
    }
    sampled_thread *holder = addr_map_get(&table->by_address, table->shared.gil.last_holder);
    if (holder != NULL) {
        move(table, holder, false);
    }
    poll_hot(table, tick);
    if (!everyone) {
        search_cold(table, tick);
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
