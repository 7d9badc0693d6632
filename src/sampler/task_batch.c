#include "sampler/task_batch.h"

enum {
    FEW_TASKS = 4,
    ATTEMPTS_ALONE = 8,
    SPARE_RANGES = 96,
};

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
static bool loops_stood_still(const task_calendar *calendar, snapshot *snap)
{
    size_t count = thread_count(&calendar->hosts);
    sampled_thread **hosts = threads_in(&calendar->hosts);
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

/* A batch takes a system call for each link, and a task that steps sooner than that never holds
 * still for it. Alone, with all that the last attempt touched copied in one call, it can be caught.
 */
static void visit_alone(task_account *a, workbench *bench, const task_calendar *calendar,
                        read_plan *plan)
{
    const task_node *task = NULL;
    for (int attempt = 0; attempt < ATTEMPTS_ALONE; attempt++) {
        snapshot_replay(bench->snap, plan);
        task_graph_reset(bench->graph);
        task = task_graph_add(bench->graph, a->task);
        task_graph_read(bench->graph, bench->snap, bench->asyncio);
        if (snapshot_late_reads(bench->snap) > 0) {
            task_graph_confirm(bench->graph, bench->asyncio);
            snapshot_save_plan(bench->snap, plan, SPARE_RANGES);
        }
        if (task_was_read_whole(task) || task->status == TASK_GONE) {
            break;
        }
    }
    account_charge_visit(a, bench, calendar, task);
}

void tasks_visit(const task_batch *b, workbench *bench, const task_calendar *calendar,
                 read_plan *plan)
{
    const task_node *tasks[VISITS_PER_BATCH];
    task_graph_reset(bench->graph);
    for (size_t i = 0; i < b->count; i++) {
        tasks[i] = task_graph_add(bench->graph, b->accounts[i]->task);
    }
    snapshot_reset(bench->snap, true);
    task_graph_read(bench->graph, bench->snap, bench->asyncio);
    fetch_contexts(bench->snap, tasks, b->count);
    bool overfull = snapshot_is_full(bench->snap);
    bool stood_still = loops_stood_still(calendar, bench->snap);
    if (!stood_still) {
        task_graph_confirm(bench->graph, bench->asyncio);
    }
    task_batch again = {.count = 0};
    for (size_t i = 0; i < b->count; i++) {
        bool is_settled = task_was_read_whole(tasks[i]) || tasks[i]->status == TASK_GONE ||
                          (tasks[i]->status == TASK_EXECUTING && stood_still);
        /* With many tasks, one that is moving can wait for its next turn. */
        bool is_worth_it = overfull || stood_still || b->accounts[i]->state == ACCOUNT_ELUSIVE ||
                           b->count <= FEW_TASKS;
        if (!is_settled && is_worth_it) {
            again.accounts[again.count++] = b->accounts[i];
        } else {
            account_charge_visit(b->accounts[i], bench, calendar, tasks[i]);
        }
    }
    for (size_t i = 0; i < again.count; i++) {
        visit_alone(again.accounts[i], bench, calendar, plan);
    }
}
