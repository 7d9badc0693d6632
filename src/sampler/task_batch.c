#include "sampler/task_batch.h"

#include "base/hash.h"
#include "interp/greenlet/greenlets.h"
#include "profile/keys.h"

enum {
    ATTEMPTS_ALONE = 8,
    SPARE_RANGES = 96,
};

/* A parent has no sample, but it may be in a request, and then its children's end matters. */
static bool needs_context(const task_node *task)
{
    return task->status == TASK_SUSPENDED &&
           (task_is_leaf(task) || context_is_announced(REQUEST_VARIABLE));
}

static void fetch_context(task_reader *tasks, const task_node *task)
{
    stack_reader *reader = tasks->reader;
    request_context request;
    request_context_read(reader->snap, task->head.context, &request);
    greenlet_frames_checksum(reader->snap, task->head.innermost);
    if (tasks->waits != NULL) {
        wait_of_task(&tasks->waits->reader, reader->snap, &task->chain, &(text){0});
    }
    if (request.request != 0) {
        task_graph_close_group(reader->graph, reader->snap, reader->asyncio, task->ref);
        readiness_read(&tasks->readiness, reader, task);
    }
}

static void fetch_contexts(task_reader *tasks, const task_node *const *nodes, size_t count)
{
    snapshot *snap = tasks->reader->snap;
    size_t deferrals;
    do {
        snapshot_fetch(snap);
        deferrals = snapshot_deferrals(snap);
        for (size_t i = 0; i < count; i++) {
            if (needs_context(nodes[i])) {
                fetch_context(tasks, nodes[i]);
            }
        }
    } while (snapshot_deferrals(snap) != deferrals);
}

static uint32_t hash_of_ids(const request_context *request)
{
    uint64_t span_id = request->span != 0 ? request->span_id : 0;
    return request->span != 0 || request->request != 0
               ? (uint32_t)hash_mix(request->request_id, span_id) | 1
               : 0;
}

text task_read_wait(task_reader *tasks, const task_node *task, task_reading *reading)
{
    text name = TEXT("");
    if (tasks->waits != NULL) {
        blocking_wait wait =
            wait_of_task(&tasks->waits->reader, tasks->reader->snap, &task->chain, &name);
        wait_table_note_task(tasks->waits, task->ref, &wait, name, task->is_in_cycle);
        reading->awaited_lock = is_contention(&wait) ? wait.object : 0;
        reading->holds_no_locks = !may_hold_locks(frames_of_task(task->chain.innermost));
        reading->is_in_cycle = task->is_in_cycle;
    }
    return name;
}

void sampled_task_note_wait(sampled_task *t, const task_reading *reading)
{
    t->awaited_lock = reading->awaited_lock != 0 ? lock_tag(reading->awaited_lock) : 0;
    t->has_waited |= reading->awaited_lock != 0;
    t->holds_no_locks = reading->holds_no_locks;
    t->is_in_cycle = reading->is_in_cycle;
}

static task_state render_wait(task_reader *tasks, window *win, sampled_thread *thread,
                              const task_node *task, const request_context *request,
                              const task_reading *reading, text lock)
{
    labels_id labels =
        labels_of_sample(win, &thread->labels, STATE_AWAITING, reading->is_nameless ? NULL : task,
                         task->chain.handles_exception, request);
    label ready = {.key = TEXT(LABEL_LOOP_WAIT), .string = TEXT("true")};
    labels = window_labels(win, labels, &ready, reading->readiness.is_ready);
    labels = lock.size > 0 ? labels_with_lock(win, labels, lock) : labels;
    if (tasks->waits != NULL) {
        labels = labels_with_deadlock(win, labels, wait_table_deadlock_of(tasks->waits, task->ref));
    }
    return (task_state){
        .found = FOUND_AWAITING,
        .stack =
            render_suspended_task(tasks->renderer, task, request->caller, &thread->loop.prefix),
        .labels = labels,
        .span = hash_of_ids(request),
        .is_ready = reading->readiness.is_ready,
    };
}

/* A task that is executing while its loop stands still is beneath the running one, which is eager
 * or in a nested loop. Its time is in the thread's sample. */
static bool is_final(const task_node *task, bool stood_still)
{
    return task_was_read_whole(task) || task->status == TASK_GONE ||
           task->status == TASK_NOT_WAITING || (task->status == TASK_EXECUTING && stood_still);
}

static void list_awaited(buffer *list, const task_node *task, uint64_t request_id)
{
    for (size_t i = 0; i < task->awaited.count; i++) {
        request_task child = {ref_of(task->awaited.tasks[i], ref_kind(task->ref)),
                              (uint32_t)request_id};
        buffer_append(list, &child, sizeof child);
    }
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
    request_context request;
    bool has_context = task_was_read_whole(task) && loop != NULL && needs_context(task);
    if (has_context) {
        request_context_read(tasks->reader->snap, task->head.context, &request);
    }
    reading->has_context = has_context;
    reading->request_id = has_context ? request.request_id : 0;
    reading->request_start_ns = has_context ? request.request_start_ns : 0;
    reading->readiness = reading->request_id != 0
                             ? readiness_read(&tasks->readiness, tasks->reader, task)
                             : (readiness){0};
    if (reading->request_id != 0 && tasks->awaited != NULL) {
        list_awaited(tasks->awaited, task, reading->request_id);
    }
    reading->awaited_lock = 0;
    reading->is_in_cycle = false;
    reading->holds_no_locks = true;
    text lock =
        task_was_read_whole(task) && loop != NULL ? task_read_wait(tasks, task, reading) : TEXT("");
    if (has_context && task_is_leaf(task)) {
        reading->state = render_wait(tasks, win, loop->thread, task, &request, reading, lock);
    } else {
        reading->state =
            (task_state){.found = task->status == TASK_GONE ? FOUND_GONE : FOUND_NO_SAMPLE};
    }
    reading->state.name =
        task->name.size > 0 ? (uint32_t)hash_bytes(task->name.bytes, task->name.size) | 1 : 0;
}

/* A batch takes one system call for each link of an await chain, so a task that steps faster than
 * that is always torn. Read alone, all that the last attempt touched is copied in one call. */
static const task_node *read_alone(task_reader *tasks, task_ref ref, bool with_parents)
{
    stack_reader *reader = tasks->reader;
    const task_node *task = NULL;
    for (int attempt = 0; attempt < ATTEMPTS_ALONE && (task == NULL || !is_final(task, false));
         attempt++) {
        snapshot_replay(reader->snap, &tasks->plan);
        task_graph_reset(reader->graph);
        task = with_parents ? task_graph_add_with_parents(reader->graph, ref)
                            : task_graph_add(reader->graph, ref);
        task_graph_read(reader->graph, reader->snap, reader->asyncio);
        fetch_contexts(tasks, &task, 1); /* now, so that the second look covers it too */
        if (snapshot_late_reads(reader->snap) > 0) {
            task_graph_confirm(reader->graph, reader->asyncio);
            snapshot_save_plan(reader->snap, &tasks->plan, SPARE_RANGES);
        }
    }
    return task;
}

const task_node *task_read_with_parents(task_reader *tasks, task_ref ref)
{
    return read_alone(tasks, ref, true);
}

/* Returns whether no loop took a step meanwhile. */
static bool read_together(task_reader *tasks, const task_node *const *nodes, size_t count)
{
    stack_reader *reader = tasks->reader;
    snapshot_reset(reader->snap, true);
    task_graph_read(reader->graph, reader->snap, reader->asyncio);
    fetch_contexts(tasks, nodes, count);
    bool stood_still = task_loops_stood_still(&tasks->loops, reader->snap);
    if (!stood_still) {
        task_graph_confirm(reader->graph, reader->asyncio);
    }
    return stood_still;
}

void task_batch_read_with_parents(task_reader *tasks, const task_ref *refs, size_t count,
                                  const task_node **nodes)
{
    task_graph_reset(tasks->reader->graph);
    for (size_t i = 0; i < count; i++) {
        nodes[i] = task_graph_add_with_parents(tasks->reader->graph, refs[i]);
    }
    read_together(tasks, nodes, count);
}

void task_batch_read(task_reader *tasks, window *win, task_reading *readings, size_t count)
{
    stack_reader *reader = tasks->reader;
    const task_node *nodes[TASKS_PER_BATCH] = {0};
    uint64_t failures = snapshot_failures(reader->snap);
    task_graph_reset(reader->graph);
    for (size_t i = 0; i < count; i++) {
        nodes[i] = task_graph_add(reader->graph, readings[i].task);
    }
    bool stood_still = read_together(tasks, nodes, count);
    bool overfull = snapshot_is_full(reader->snap) || task_graph_is_full(reader->graph);
    for (size_t i = 0; i < count; i++) {
        report(tasks, win, &readings[i], nodes[i], stood_still);
    }
    /* Tasks that step often are the ones that tear, so others could not stand for them fairly. */
    size_t retries = overfull ? count : MOST_RETRIED;
    for (size_t i = 0; i < count && retries > 0 && snapshot_failures(reader->snap) == failures;
         i++) {
        if (readings[i].is_torn) {
            report(tasks, win, &readings[i], read_alone(tasks, readings[i].task, false), false);
            retries--;
        }
    }
    for (size_t i = 0; i < count; i++) {
        readings[i].is_torn |=
            snapshot_failures(reader->snap) != failures; /* they would seem gone */
    }
}
