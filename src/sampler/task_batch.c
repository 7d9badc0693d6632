#include "sampler/task_batch.h"

#include "base/hash.h"
#include "interp/greenlet/greenlets.h"

enum {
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
            if (nodes[i]->status == TASK_SUSPENDED && task_is_leaf(nodes[i])) {
                request_context_read(snap, nodes[i]->head.context, &unused);
                greenlet_frames_checksum(snap, nodes[i]->head.innermost);
            }
        }
    } while (snapshot_deferrals(snap) != deferrals);
}

static task_state render_wait(task_reader *tasks, window *win, sampled_thread *thread,
                              const task_node *task, bool is_nameless)
{
    request_context request;
    request_context_read(tasks->reader->snap, task->head.context, &request);
    return (task_state){
        .found = FOUND_AWAITING,
        .stack = render_suspended_task(tasks->renderer, task, request.caller, &thread->loop.prefix),
        .labels = labels_of_sample(win, &thread->labels, STATE_AWAITING, is_nameless ? NULL : task,
                                   task->chain.handles_exception, &request),
        .span = request.span != 0 ? (uint32_t)hash_mix(0, request.span_id) | 1 : 0,
    };
}

/* A task that is executing while its loop stands still is beneath the running one, which is eager
 * or in a nested loop. Its time is in the thread's sample. */
static bool is_final(const task_node *task, bool stood_still)
{
    return task_was_read_whole(task) || task->status == TASK_GONE ||
           task->status == TASK_NOT_WAITING || (task->status == TASK_EXECUTING && stood_still);
}

static void report(task_reader *tasks, window *win, task_reading *reading, const task_node *task,
                   bool stood_still)
{
    const task_loop *loop = task_loops_get(&tasks->loops, task->head.loop);
    reading->is_torn = !is_final(task, stood_still);
    reading->frames_checksum =
        task->status == TASK_SUSPENDED
            ? greenlet_frames_checksum(tasks->reader->snap, task->head.innermost)
            : 0;
    /* A job can start, or call async_to_sync() in a program that uses that. */
    reading->is_unsteady =
        task->awaited.kind == AWAITS_QUEUED_JOB ||
        (task->awaited.job_may_start_tasks && context_is_announced(CALLER_VARIABLE));
    if (task_was_read_whole(task) && task_is_leaf(task) && loop != NULL) {
        reading->state = render_wait(tasks, win, loop->thread, task, reading->is_nameless);
    } else {
        reading->state =
            (task_state){.found = task->status == TASK_GONE ? FOUND_GONE : FOUND_NO_SAMPLE};
    }
    reading->state.name =
        task->name.size > 0 ? (uint32_t)hash_bytes(task->name.bytes, task->name.size) | 1 : 0;
}

/* A batch takes one system call for each link of an await chain, so a task that steps faster than
 * that is always torn. Read alone, all that the last attempt touched is copied in one call. */
static void read_alone(task_reader *tasks, window *win, task_reading *reading)
{
    stack_reader *reader = tasks->reader;
    const task_node *task = NULL;
    for (int attempt = 0; attempt < ATTEMPTS_ALONE && (task == NULL || !is_final(task, false));
         attempt++) {
        snapshot_replay(reader->snap, &tasks->plan);
        task_graph_reset(reader->graph);
        task = task_graph_add(reader->graph, reading->task);
        task_graph_read(reader->graph, reader->snap, reader->asyncio);
        fetch_contexts(reader->snap, &task, 1); /* now, so that the second look covers it too */
        if (snapshot_late_reads(reader->snap) > 0) {
            task_graph_confirm(reader->graph, reader->asyncio);
            snapshot_save_plan(reader->snap, &tasks->plan, SPARE_RANGES);
        }
    }
    report(tasks, win, reading, task, false);
}

void task_batch_read(task_reader *tasks, window *win, task_reading *readings, size_t count)
{
    stack_reader *reader = tasks->reader;
    const task_node *nodes[TASKS_PER_BATCH];
    uint64_t failures = snapshot_failures(reader->snap);
    task_graph_reset(reader->graph);
    for (size_t i = 0; i < count; i++) {
        nodes[i] = task_graph_add(reader->graph, readings[i].task);
    }
    snapshot_reset(reader->snap, true);
    task_graph_read(reader->graph, reader->snap, reader->asyncio);
    fetch_contexts(reader->snap, nodes, count);
    bool overfull = snapshot_is_full(reader->snap) || task_graph_is_full(reader->graph);
    bool stood_still = task_loops_stood_still(&tasks->loops, reader->snap);
    if (!stood_still) {
        task_graph_confirm(reader->graph, reader->asyncio);
    }
    for (size_t i = 0; i < count; i++) {
        report(tasks, win, &readings[i], nodes[i], stood_still);
    }
    /* Tasks that step often are the ones that tear, so others could not stand for them fairly. */
    size_t retries = overfull ? count : MOST_RETRIED;
    for (size_t i = 0; i < count && retries > 0 && snapshot_failures(reader->snap) == failures;
         i++) {
        if (readings[i].is_torn) {
            read_alone(tasks, win, &readings[i]);
            retries--;
        }
    }
    for (size_t i = 0; i < count; i++) {
        readings[i].is_torn |=
            snapshot_failures(reader->snap) != failures; /* they would seem gone */
    }
}
