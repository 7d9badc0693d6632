#include "sampler/deadlocks.h"

#include "base/clamp.h"
#include "sampler/lock_waiters.h"

enum {
    TIME_PER_SEARCH = 500,
    MAX_STARTS = 1024,
};

#define SHORTEST_PAUSE_NS (100 * NS_PER_MS)
#define LONGEST_PAUSE_NS (5 * NS_PER_S)

static deadlock_member *members_of(const deadlock *cycle)
{
    return BUFFER_ITEMS(cycle->members, deadlock_member);
}

static size_t member_count(const deadlock *cycle)
{
    return BUFFER_COUNT(cycle->members, deadlock_member);
}

uint32_t deadlock_number_of(const sampler_tables *tables, party who)
{
    const sampled_thread *t = party_thread(tables, who);
    return t != NULL ? t->waiting.deadlock : wait_table_deadlock_of(tables->waits, who.task);
}

/* Its open sample goes back to when it began to wait, so that time gets the label too. */
static void label_member(const sampler_tables *tables, party who, uint32_t number)
{
    window *win = tables->tick->win;
    sampled_thread *thread = party_thread(tables, who);
    sampled_task *task = party_task(tables, who);
    if (thread != NULL) {
        thread->waiting.deadlock = number;
        thread->open.current.labels =
            labels_with_deadlock(win, thread->open.current.labels, number);
    } else if (task != NULL) {
        addr_map_put(&tables->waits->deadlocked, who.task, (void *)(uintptr_t)number);
        if (task->state.found == FOUND_AWAITING) {
            task->state.labels = labels_with_deadlock(win, task->state.labels, number);
        }
    }
}

static void release_member(const sampler_tables *tables, party who)
{
    sampled_thread *thread = party_thread(tables, who);
    if (thread != NULL) {
        thread->waiting.deadlock = 0;
        thread_table_read_soon(tables->threads, thread);
    } else if (who.task != 0) {
        addr_map_remove(&tables->waits->deadlocked, who.task);
        task_table_read_soon(tables->tasks, tables->tick, who.task);
    }
}

/* A task can be cancelled, and a signal or a stray release() can end a thread's wait. */
static void drop_broken(deadlocks *found, const sampler_tables *tables)
{
    for (size_t i = found->count; i > 0; i--) {
        deadlock *cycle = &found->all[i - 1];
        bool is_whole = true;
        for (size_t k = 0; k < member_count(cycle); k++) {
            is_whole &= party_stood_ns(tables, members_of(cycle)[k].who) >=
                        tables->tick->now.ns - cycle->found_at_ns + (DEADLOCK_AFTER_NS / 2);
        }
        if (!is_whole) {
            for (size_t k = 0; k < member_count(cycle); k++) {
                release_member(tables, members_of(cycle)[k].who);
            }
            buffer_free(&cycle->members);
            memmove(cycle, cycle + 1, (found->count-- - i) * sizeof *cycle);
        }
    }
}

static void add_deadlock(deadlocks *found, const sampler_tables *tables)
{
    const graph_party *parties = BUFFER_ITEMS(found->graph.parties, graph_party);
    deadlock cycle = {.number = found->ever + 1, .found_at_ns = tables->tick->now.ns};
    bool is_new = true;
    for (size_t i = 0; is_new && i < BUFFER_COUNT(found->graph.parties, graph_party); i++) {
        deadlock_member member = {.who = parties[i].who};
        is_new = !parties[i].is_in_cycle || (deadlock_number_of(tables, member.who) == 0 &&
                                             deadlock_phrase(&found->graph, i, member.phrase) &&
                                             buffer_append(&cycle.members, &member, sizeof member));
    }
    if (!is_new) {
        buffer_free(&cycle.members);
        return;
    }
    for (size_t i = 0; i < member_count(&cycle); i++) {
        label_member(tables, members_of(&cycle)[i].who, cycle.number);
    }
    found->ever++;
    found->all[found->count++] = cycle;
    if (!found->is_quiet) {
        deadlock_say_once(tables, members_of(&cycle), member_count(&cycle));
    }
}

/* Returns whether it is in a cycle that is not counted yet. */
static bool search_from(deadlocks *found, const sampler_tables *tables, party start)
{
    bool is_in_cycle = deadlock_number_of(tables, start) == 0 && found->count < MAX_DEADLOCKS &&
                       wait_graph_leads_back(&found->graph, start);
    if (is_in_cycle && found->graph.least_stood_ns >= DEADLOCK_AFTER_NS) {
        add_deadlock(found, tables);
    }
    return is_in_cycle;
}

static bool search_from_joiners(deadlocks *found, const sampler_tables *tables)
{
    bool has_cycle = false;
    uint64_t keys[MAX_STARTS];
    for (size_t i = wait_table_keys(&tables->waits->joiners, keys, MAX_STARTS); i > 0; i--) {
        const sampled_thread *t = addr_map_get(&tables->threads->by_address, keys[i - 1]);
        if (t == NULL || t->waiting.wait.kind < WAIT_FOR_THREAD) {
            addr_map_remove(&tables->waits->joiners, keys[i - 1]);
        } else {
            has_cycle |= search_from(found, tables, party_of_thread(t));
        }
    }
    return has_cycle;
}

static bool search_from_await_cycles(deadlocks *found, const sampler_tables *tables)
{
    bool has_cycle = false;
    uint64_t keys[MAX_STARTS];
    for (size_t i = wait_table_keys(&tables->waits->await_cycles, keys, MAX_STARTS); i > 0; i--) {
        party who = {.task = keys[i - 1]};
        const sampled_task *t = party_task(tables, who);
        if (t == NULL || !t->is_in_cycle) {
            addr_map_remove(&tables->waits->await_cycles, who.task);
        } else {
            has_cycle |= search_from(found, tables, who);
        }
    }
    return has_cycle;
}

static bool search(deadlocks *found, const sampler_tables *tables, const lock_holders *holders,
                   int64_t least_stood_ns)
{
    wait_graph *graph = &found->graph;
    graph->tables = tables;
    graph->holders = holders;
    graph->least_stood_ns = least_stood_ns;
    wait_graph_reset(graph);
    bool has_cycle = false;
    uint64_t keys[MAX_CONTENDED_LOCKS];
    for (size_t i = wait_table_keys(&tables->waits->locks, keys, MAX_CONTENDED_LOCKS); i > 0; i--) {
        const contended_lock *lock = addr_map_get(&tables->waits->locks, keys[i - 1]);
        const lock_hold *hold = lock_holder_of(holders, keys[i - 1]);
        has_cycle |= hold != NULL && lock->wait.kind == WAIT_FOR_LOCK &&
                     search_from(found, tables, hold->holder);
    }
    has_cycle |= search_from_joiners(found, tables);
    return search_from_await_cycles(found, tables) || has_cycle;
}

void deadlocks_tick(deadlocks *found, const sampler_tables *tables, const lock_holders *holders)
{
    const wait_table *waits = tables->waits;
    drop_broken(found, tables);
    if (tables->tick->now.ns < found->search_at_ns || !are_tasks_current(tables) ||
        waits->locks.count + waits->joiners.count + waits->await_cycles.count == 0) {
        return;
    }
    int64_t cpu_before_ns = clock_own_cpu_ns();
    search(found, tables, holders, DEADLOCK_AFTER_NS);
    found->search_at_ns =
        tables->tick->now.ns + clamp(TIME_PER_SEARCH * (clock_own_cpu_ns() - cpu_before_ns),
                                     SHORTEST_PAUSE_NS, LONGEST_PAUSE_NS);
}

bool deadlocks_search_now(deadlocks *found, const sampler_tables *tables,
                          const lock_holders *holders)
{
    search(found, tables, holders, DEADLOCK_AFTER_NS);
    return search(found, tables, holders, 0);
}

void deadlocks_free(deadlocks *found)
{
    for (size_t i = 0; i < found->count; i++) {
        buffer_free(&found->all[i].members);
    }
    wait_graph_free(&found->graph);
}
