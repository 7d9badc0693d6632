#include "sampler/wait_graph.h"

#include "os/clock.h"

enum {
    MAX_ANCESTORS_ASKED = 64
};

static graph_party *parties_of(const wait_graph *graph)
{
    return BUFFER_ITEMS(graph->parties, graph_party);
}

static size_t party_count(const wait_graph *graph)
{
    return BUFFER_COUNT(graph->parties, graph_party);
}

static bool is_stuck(const wait_graph *graph, const sampled_thread *t)
{
    const blocking_wait *wait = &t->waiting.wait;
    return wait->kind != WAIT_NONE && !wait->has_timeout && t->activity.state == STATE_BLOCKED &&
           party_stood_ns(graph->tables, party_of_thread(t)) >= graph->least_stood_ns;
}

/* Adds `who`, if it is new, as needed by the party at `index`. False if there is no room. */
static bool need(wait_graph *graph, size_t index, party who)
{
    size_t at = 0;
    while (at < party_count(graph) && !party_equal(parties_of(graph)[at].who, who)) {
        at++;
    }
    graph_party added = {.who = who, .first_needed = SIZE_MAX};
    if (at == MAX_GRAPH_PARTIES ||
        (at == party_count(graph) && !buffer_append(&graph->parties, &added, sizeof added))) {
        return false;
    }
    graph_party *waiter = &parties_of(graph)[index];
    waiter->first_needed = waiter->first_needed != SIZE_MAX ? waiter->first_needed : at;
    waiter->needed[at / 64] |= UINT64_C(1) << (at % 64);
    return true;
}

static bool need_for(wait_graph *graph, size_t index, wait_reason reason, party who)
{
    parties_of(graph)[index].reason = reason;
    return need(graph, index, who);
}

static bool need_holder(wait_graph *graph, size_t index, uintptr_t lock)
{
    const lock_hold *hold = addr_map_get(&graph->tables->waits->locks, lock) != NULL
                                ? lock_holder_of(graph->holders, lock)
                                : NULL;
    return hold != NULL && need_for(graph, index, NEEDS_LOCK, hold->holder);
}

static bool need_thread(wait_graph *graph, size_t index, uintptr_t object)
{
    const thread_table *threads = graph->tables->threads;
    for (size_t i = 0; i < threads->by_address.count; i++) {
        if (nth_thread(threads, i)->object == object) {
            return need_for(graph, index, NEEDS_THREAD_TO_END,
                            party_of_thread(nth_thread(threads, i)));
        }
    }
    return false;
}

static void find_blocked_workers(wait_graph *graph)
{
    const thread_table *threads = graph->tables->threads;
    size_t asked = 0;
    graph->has_workers = true;
    for (size_t i = 0; i < threads->by_address.count && asked < MAX_GRAPH_PARTIES; i++) {
        const sampled_thread *t = nth_thread(threads, i);
        party_reading reading;
        bool is_asked = t->object != 0 && is_stuck(graph, t);
        asked += is_asked;
        if (is_asked && party_read(graph->tables, party_of_thread(t), &reading)) {
            blocked_worker found = {
                party_of_thread(t),
                pool_worker_read(threads->shared.reader->snap, reading.capture.stack)};
            if (found.worker.future != 0) {
                buffer_append(&graph->workers, &found, sizeof found);
            }
        }
    }
}

/* Whether this is the first of its pool's workers, and they are all blocked. */
static bool leads_blocked_pool(const wait_graph *graph, size_t index)
{
    const blocked_worker *workers = BUFFER_ITEMS(graph->workers, blocked_worker);
    uintptr_t pool = workers[index].worker.pool;
    size_t count = 0;
    for (size_t i = 0; i < BUFFER_COUNT(graph->workers, blocked_worker); i++) {
        if (workers[i].worker.pool == pool && i < index) {
            return false;
        }
        count += workers[i].worker.pool == pool;
    }
    snapshot *snap = graph->tables->threads->shared.reader->snap;
    snapshot_reset(snap, false);
    return pool != 0 && count == pool_worker_count(snap, pool);
}

static bool need_job(wait_graph *graph, size_t index, uintptr_t future)
{
    if (!graph->has_workers) {
        find_blocked_workers(graph);
    }
    const blocked_worker *workers = BUFFER_ITEMS(graph->workers, blocked_worker);
    size_t count = BUFFER_COUNT(graph->workers, blocked_worker);
    for (size_t i = 0; i < count; i++) {
        if (workers[i].worker.future == future) {
            return need_for(graph, index, NEEDS_RUNNING_JOB, workers[i].who);
        }
    }
    for (size_t i = 0; i < count; i++) {
        uintptr_t pool = workers[i].worker.pool;
        if (leads_blocked_pool(graph, i) &&
            pool_has_queued(graph->tables->threads->shared.reader->snap, pool, future)) {
            bool has_room = true;
            for (size_t k = i; k < count; k++) {
                has_room &= workers[k].worker.pool != pool ||
                            need_for(graph, index, NEEDS_FREE_WORKER, workers[k].who);
            }
            return has_room;
        }
    }
    return false;
}

static bool follow_thread(wait_graph *graph, size_t index, const sampled_thread *t)
{
    /* A cold thread may have moved since it was polled. */
    int64_t cpu_ns;
    if (!is_stuck(graph, t) || !clock_thread_cpu_ns(t->labels.tid, &cpu_ns) ||
        cpu_ns != t->cpu_ns) {
        return false;
    }
    const blocking_wait *wait = &t->waiting.wait;
    parties_of(graph)[index].object = wait->object;
    return wait->kind == WAIT_FOR_LOCK ? need_holder(graph, index, wait->object)
           : wait->kind == WAIT_FOR_THREAD
               ? need_thread(graph, index, wait->object)
               : wait->kind == WAIT_FOR_JOB && need_job(graph, index, wait->object);
}

/* A timeout around any task that awaits this one cancels it too. One that is running shows no
 * frames here, and of several only the first has been read. */
static bool may_time_out(const sampler_tables *tables, const party_reading *reading)
{
    party_reading outer = *reading;
    const task_node *task = reading->task;
    for (size_t i = 0; task != NULL && i < MAX_ANCESTORS_ASKED; i++, task = task->parent) {
        outer.frames = frames_of_task(task->chain.innermost);
        if (task->status == TASK_EXECUTING || (task->parent_count > 1 && !task->is_in_cycle) ||
            party_held_locks(tables, &outer).has_timeout) {
            return true;
        }
    }
    return reading->wait.has_timeout;
}

static bool follow_task(wait_graph *graph, size_t index, party who)
{
    party_reading reading;
    if (party_stood_ns(graph->tables, who) < graph->least_stood_ns ||
        !party_read(graph->tables, who, &reading)) {
        return false;
    }
    if (is_stuck(graph, reading.thread)) {
        return need_for(graph, index, NEEDS_LOOP, party_of_thread(reading.thread));
    }
    const awaited_set *awaited = &reading.task->awaited;
    bool is_for_lock = reading.wait.kind == WAIT_FOR_LOCK;
    if (awaited->is_over || awaited->only_hosts || !(is_for_lock || awaited->is_complete) ||
        may_time_out(graph->tables, &reading)) {
        return false;
    }
    parties_of(graph)[index].object = reading.wait.object;
    bool has_room = !is_for_lock || need_holder(graph, index, reading.wait.object);
    for (size_t i = 0; !is_for_lock && i < awaited->count; i++) {
        task_ref next = ref_of(ref_address(awaited->tasks[i]), ref_kind(who.task));
        has_room &= need_for(graph, index, NEEDS_TASK, (party){.task = next});
    }
    return has_room;
}

static bool needs_any_in_cycle(const wait_graph *graph, const graph_party *waiter)
{
    for (size_t i = 0; i < party_count(graph); i++) {
        if ((waiter->needed[i / 64] >> (i % 64) & 1) &&
            (i == 0 || parties_of(graph)[i].is_in_cycle)) {
            return true;
        }
    }
    return false;
}

static bool has_lock(const wait_graph *graph, const party_reading *reading, const held_locks *held,
                     uintptr_t lock)
{
    bool is_in_block = false;
    for (size_t i = 0; i < held->count; i++) {
        is_in_block |= held->locks[i] == lock;
    }
    const contended_lock *entry = addr_map_get(&graph->tables->waits->locks, lock);
    snapshot *snap = graph->tables->threads->shared.reader->snap;
    return entry->wait.is_for_rlock ? rlock_owner(snap, lock) == reading->thread->labels.ident &&
                                          (is_in_block || reading->task == NULL)
                                    : is_in_block;
}

/* A hold is older than the waits. Its holder may since have released the lock and queued for it
 * again, unnoticed. So one reading must show both what it holds and what it waits for. */
static bool holds_while_waiting(const wait_graph *graph, size_t index)
{
    const graph_party *holder = &parties_of(graph)[index];
    party_reading reading;
    if (!party_read(graph->tables, holder->who, &reading) ||
        (holder->reason != NEEDS_LOOP && reading.wait.object != holder->object)) {
        return false;
    }
    snapshot *snap = graph->tables->threads->shared.reader->snap;
    held_locks held = may_have_released(&graph->tables->waits->reader, snap, reading.frames)
                          ? (held_locks){0}
                          : party_held_locks(graph->tables, &reading);
    for (size_t i = 0; i < party_count(graph); i++) {
        const graph_party *waiter = &parties_of(graph)[i];
        if (waiter->reason == NEEDS_LOCK && waiter->first_needed == index &&
            !has_lock(graph, &reading, &held, waiter->object)) {
            return false;
        }
    }
    return true;
}

bool wait_graph_leads_back(wait_graph *graph, party start)
{
    graph->parties.size = 0;
    graph_party first = {.who = start, .first_needed = SIZE_MAX};
    bool is_closed = buffer_append(&graph->parties, &first, sizeof first);
    for (size_t i = 0; is_closed && i < party_count(graph); i++) {
        party who = parties_of(graph)[i].who;
        const sampled_thread *t = party_thread(graph->tables, who);
        is_closed = t != NULL ? follow_thread(graph, i, t) : follow_task(graph, i, who);
    }
    /* All were reached from the start, so those that lead to it are in a cycle with it. */
    for (bool has_news = is_closed; has_news;) {
        has_news = false;
        for (size_t i = party_count(graph); i > 0; i--) {
            graph_party *waiter = &parties_of(graph)[i - 1];
            if (!waiter->is_in_cycle && needs_any_in_cycle(graph, waiter)) {
                has_news = waiter->is_in_cycle = true;
            }
        }
    }
    bool leads_back = is_closed && parties_of(graph)[0].is_in_cycle;
    for (size_t i = 0; leads_back && i < party_count(graph); i++) {
        leads_back = holds_while_waiting(graph, i);
    }
    return leads_back;
}

void wait_graph_reset(wait_graph *graph)
{
    graph->workers.size = 0;
    graph->has_workers = false;
}

void wait_graph_free(wait_graph *graph)
{
    buffer_free(&graph->parties);
    buffer_free(&graph->workers);
}
