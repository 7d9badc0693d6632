#include "sampler/task_batch.h"

enum {
    FEW_TASKS = 4,
    ATTEMPTS_ALONE = 8,
    SPARE_RANGES = 96,
};

static void fetch_contexts(snapshot *snap, const task_node *const *nodes, size_t count)
{
    size_t deferrals;
    do {
        snapshot_fetch(snap);
        deferrals = snapshot_deferrals(snap);
        for (size_t i = 0; i < count; i++) {
            request_context unused;
            if (nodes[i]->status == TASK_SUSPENDED && nodes[i]->awaits != AWAITS_TASK) {
                request_context_read(snap, nodes[i]->head.context, &unused);
            }
        }
    } while (snapshot_deferrals(snap) != deferrals);
}

/* If no loop has begun or ended a step since its thread was read, no chain can have moved. */
static bool loops_stood_still(const tasks_shared *shared, snapshot *snap)
{
    size_t count = thread_count(&shared->loop_threads);
    sampled_thread **threads = threads_in(&shared->loop_threads);
    bool still = true;
    for (int pass = 0; pass < 2; pass++, snapshot_fetch(snap)) { /* the first only queues reads */
        still = true;
        for (size_t i = 0; i < count; i++) {
            thread_state then = {.address = threads[i]->address,
                                 .context_switches = threads[i]->loop.context_switches};
            still &= thread_is_in_same_context(snap, &then);
        }
    }
    return still;
}

/* A batch takes one system call for each link of an await chain, so a task that steps faster than
 * that is always torn. Read alone, all that the last attempt touched is copied in one call. */
static void read_alone(sampled_task *t, tick_state *tick, tasks_shared *shared)
{
    stack_reader *reader = shared->reader;
    const task_node *task = NULL;
    uint64_t failures = snapshot_failures(reader->snap);
    for (int attempt = 0; attempt < ATTEMPTS_ALONE; attempt++) {
        snapshot_replay(reader->snap, &shared->plan);
        task_graph_reset(reader->graph);
        task = task_graph_add(reader->graph, t->address);
        task_graph_read(reader->graph, reader->snap, reader->asyncio);
        if (snapshot_late_reads(reader->snap) > 0) {
            task_graph_confirm(reader->graph, reader->asyncio);
            snapshot_save_plan(reader->snap, &shared->plan, SPARE_RANGES);
        }
        if (snapshot_failures(reader->snap) != failures) {
            return;
        }
        if (task_was_read_whole(task) || task->status == TASK_GONE) {
            break;
        }
    }
    sampled_task_update(t, tick, shared, task);
}

void task_batch_read(const task_batch *b, tick_state *tick, tasks_shared *shared)
{
    stack_reader *reader = shared->reader;
    const task_node *nodes[TASKS_PER_BATCH];
    uint64_t failures = snapshot_failures(reader->snap);
    task_graph_reset(reader->graph);
    for (size_t i = 0; i < b->count; i++) {
        nodes[i] = task_graph_add(reader->graph, b->tasks[i]->address);
    }
    snapshot_reset(reader->snap, true);
    task_graph_read(reader->graph, reader->snap, reader->asyncio);
    fetch_contexts(reader->snap, nodes, b->count);
    bool overfull = snapshot_is_full(reader->snap);
    bool stood_still = loops_stood_still(shared, reader->snap);
    if (!stood_still) {
        task_graph_confirm(reader->graph, reader->asyncio);
    }
    if (snapshot_failures(reader->snap) != failures) {
        return; /* live tasks would seem gone; the table has them read again */
    }
    task_batch again = {.count = 0};
    for (size_t i = 0; i < b->count; i++) {
        bool is_final = task_was_read_whole(nodes[i]) || nodes[i]->status == TASK_GONE ||
                        (nodes[i]->status == TASK_EXECUTING && stood_still);
        /* With many tasks, one that is moving can wait for its next turn. */
        bool deserves_retry =
            overfull || stood_still || b->tasks[i]->found == FOUND_TORN || b->count <= FEW_TASKS;
        if (!is_final && deserves_retry) {
            again.tasks[again.count++] = b->tasks[i];
        } else {
            sampled_task_update(b->tasks[i], tick, shared, nodes[i]);
        }
    }
    for (size_t i = 0; i < again.count; i++) {
        read_alone(again.tasks[i], tick, shared);
    }
}
