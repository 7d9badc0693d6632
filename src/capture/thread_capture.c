#include "capture/thread_capture.h"

#include "base/hash.h"
#include "capture/stable_stack.h"
#include "interp/gc_watch.h"

enum {
    REPEATS_TO_ACCEPT = 3
};

running_job job_in_stack(const job_list *list, const py_stack *stack, size_t *callee_depth)
{
    running_job found = {0};
    for (size_t i = 0; i < list->count; i++) {
        size_t index = stack_find_frame(stack, list->jobs[i].frame);
        if (index < stack->depth && list->jobs[i].job > found.job) {
            found = list->jobs[i];
            *callee_depth = index;
        }
    }
    return found;
}

/* False if the jobs before the copy and after it leave it unclear which one the stack is in. */
static bool find_origin(snapshot *snap, const job_list *before, const job_list *after,
                        thread_capture *capture)
{
    const py_stack *stack = capture->stack;
    size_t callee_depth = 0;
    running_job earlier = job_in_stack(before, stack, &callee_depth);
    running_job later = job_in_stack(after, stack, &callee_depth);
    running_job job = later.job != 0 ? later : earlier;
    if (after->entries - before->entries > (later.job != 0 ? 1 : 0)) {
        return false; /* a whole job ran in between, as can happen if we lose the core */
    }
    if (earlier.job != later.job) {
        if (earlier.job != 0 && later.job != 0) {
            return false;
        }
        /* A job began or ended. The stack is inside it only if the next frame was called from C,
         * as the pool calls everything else directly. */
        if (callee_depth == 0 || !stack->frames[callee_depth - 1].called_from_c) {
            return true;
        }
    }
    capture->origin = job.origin != 0 ? origin_copy(snap, job.origin, job.origin_hash) : NULL;
    return job.origin == 0 || capture->origin != NULL;
}

static uint64_t hash_root_frames(const py_stack *stack, size_t count)
{
    uint64_t hash = 0;
    for (size_t i = stack->depth - count; i < stack->depth; i++) {
        hash =
            hash_mix(hash ^ stack->frames[i].at.code->address, (uint64_t)stack->frames[i].at.unit);
    }
    return hash;
}

/* A loop written in C has no frame of its own. It is taken to have been entered from the shallowest
 * stack seen while it ran: all of an idle stack, or the part under a task. */
static size_t find_loop_base(const asyncio_layout *asyncio, const py_stack *stack,
                             capture_hints *hints, size_t task_depth)
{
    size_t index = stack_find_code(stack, asyncio->run_forever);
    size_t under_task = stack->depth - task_depth;
    if (index < stack->depth && index >= task_depth) {
        return stack->depth - index;
    }
    if (hints->loop_base == 0 || hints->loop_base > under_task ||
        hash_root_frames(stack, hints->loop_base) != hints->loop_base_hash) {
        hints->loop_base = under_task;
        hints->loop_base_hash = hash_root_frames(stack, under_task);
    }
    return hints->loop_base;
}

/* How many frames, from the leaf, reach the outermost one in [from, to) that C code called. */
static size_t depth_of_entry(const py_stack *stack, size_t from, size_t to, bool only_coroutines)
{
    for (; to > from; to--) {
        const stack_frame *frame = &stack->frames[to - 1];
        if (frame->called_from_c && (frame->at.code->is_coroutine || !only_coroutines)) {
            return to;
        }
    }
    return 0;
}

uint64_t capture_running_task(stack_reader *reader, capture_hints *hints, thread_capture *capture)
{
    const asyncio_layout *asyncio = reader->asyncio;
    const py_stack *stack = capture->stack;
    snapshot *snap = reader->snap;
    capture->loop = asyncio != NULL ? thread_running_loop(snap, asyncio, &capture->thread) : 0;
    if (capture->loop == 0) {
        return 0;
    }
    future_head head;
    bool has_task =
        future_read(snap, asyncio,
                    thread_running_task(snap, asyncio, &capture->thread, capture->loop), &head) &&
        head.is_task;
    size_t root = has_task ? stack_find_frame(stack, task_root_frame(&head)) : stack->depth;
    capture->task_depth = root < stack->depth ? root + 1 : 0;
    uint64_t known_base = hints->loop_base_hash;
    capture->loop_base = find_loop_base(asyncio, stack, hints, capture->task_depth);
    /* The frames of a task that has just ended must not be mistaken for the loop's base. */
    if (hints->loop_base_hash != known_base && capture->task_depth == 0 &&
        depth_of_entry(stack, 0, stack->depth, true) != 0) {
        hints->loop_base = hints->loop_base_hash = 0;
        return hash_mix(capture->loop, capture->thread.context_switches);
    }

    size_t above_loop = stack->depth - capture->loop_base;
    bool more_coroutines = depth_of_entry(stack, capture->task_depth, above_loop, true) != 0;
    if (capture->task_depth > 0) {
        capture->is_eager_task = more_coroutines;
    } else if (has_task && task_is_compiled(snap, &head)) {
        capture->task_depth = depth_of_entry(stack, 0, above_loop, false);
    } else {
        return more_coroutines ? hash_mix(capture->loop, capture->thread.context_switches) : 0;
    }
    task_graph_reset(reader->graph);
    capture->task = task_graph_add_running(reader->graph, &head);
    task_graph_read(reader->graph, snap, asyncio);
    return 0;
}

static bool ancestors_are_whole(stack_reader *reader, const task_node *task)
{
    bool is_late = snapshot_late_reads(reader->snap) > 0;
    if (task == NULL || task->parent == NULL) {
        return task == NULL ||
               (task->head.is_pending &&
                (!is_late || task_graph_is_unfinished(reader->graph, reader->asyncio, task)));
    }
    if (is_late) {
        task_graph_confirm(reader->graph, reader->asyncio);
    }
    return task_ancestors_are_suspended(task);
}

typedef struct {
    uint64_t last;
    int times;
} mismatches;

/* A mismatch is accepted once it has come back unchanged, which a torn read hardly ever does. */
static bool is_acceptable(uint64_t mismatch, mismatches *so_far)
{
    *so_far = (mismatches){mismatch, mismatch == so_far->last ? so_far->times + 1 : 1};
    return mismatch == 0 || so_far->times >= REPEATS_TO_ACCEPT;
}

static void read_context(stack_reader *reader, capture_hints *hints, thread_capture *capture)
{
    snapshot *snap = reader->snap;
    request_context_read(snap, capture->thread.context, &capture->request);
    capture->handles_exception = stack_handles_exception(capture->stack, &capture->thread);
    capture->is_in_gc = thread_is_in_gc(snap, &capture->thread, capture->stack);
    if (capture->loop != 0) {
        capture->step = loop_step_read(snap, reader->asyncio, &capture->thread, capture->stack,
                                       capture->loop, capture->loop_base, &hints->steps);
    }
}

/* Each job has its own context variables. They are read after the stack, and are freed if the job
 * has ended by then. */
static bool is_in_same_job(const read_attempt *attempt)
{
    if (attempt->jobs_before.count == 0) {
        return true;
    }
    job_list now;
    running_jobs_read(attempt->thread.id, &now);
    return now.entries == attempt->jobs_before.entries && now.count == attempt->jobs_before.count;
}

static void capture_with_retries(stack_reader *reader, retry_state *retry, capture_hints *hints,
                                 thread_capture *out)
{
    mismatches so_far = {0};
    read_attempt attempt;
    for (;;) {
        const py_stack *stack = stable_stack_read(reader, retry, &attempt);
        *out = (thread_capture){.thread = attempt.thread, .gil = attempt.gil, .stack = stack};
        if (stack == NULL) {
            return;
        }
        if (!find_origin(reader->snap, &attempt.jobs_before, &attempt.jobs_after, out)) {
            continue;
        }
        bool has_right_task = is_acceptable(capture_running_task(reader, hints, out), &so_far) &&
                              ancestors_are_whole(reader, out->task);
        /* Near the limit, a true stack is worth having even without its task. */
        bool is_last_chance = retry_is_nearly_exhausted(retry);
        if (!has_right_task && !is_last_chance) {
            continue;
        }
        read_context(reader, hints, out);
        out->job = timed_job_of(&attempt.jobs_after).group;
        if (is_in_same_job(&attempt) || is_last_chance) {
            retry_save_plan(reader, retry);
            return;
        }
    }
}

capture_result capture_thread(stack_reader *reader, uintptr_t address, uint64_t id,
                              capture_hints *hints, thread_capture *out)
{
    retry_state retry = {.address = address,
                         .id = id,
                         .plan = &hints->plan,
                         .failures_before = snapshot_failures(reader->snap)};
    capture_hints before = *hints;
    capture_with_retries(reader, &retry, hints, out);
    if (retry_has_failed(reader, &retry)) {
        before.plan = hints->plan; /* it owns memory, and a wrong one only costs a read */
        *hints = before;
        return CAPTURE_FAILED;
    }
    return retry.is_gone && out->stack == NULL ? CAPTURE_GONE : CAPTURE_DONE;
}
