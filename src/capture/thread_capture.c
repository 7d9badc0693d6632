#include "capture/thread_capture.h"

#include "capture/running_task.h"
#include "capture/stable_stack.h"
#include "context/worker_root.h"
#include "interp/contexts.h"
#include "interp/gc_watch.h"
#include "interp/stack/copy_order.h"

enum {
    REPEATS_TO_ACCEPT = 3,
    SWITCHES_PER_HOPELESS_ATTEMPT = 4,
    HOPELESS_ATTEMPTS = 2,
    CONTEXT_RETRIES = 3, /* few, or code that often sets variables would be undercounted */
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
    return task_ancestors_are_whole(task);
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

/* False if a variable was set between the stack's copy and those of the span and the labels. That
 * is not rare, as the kernel often ends a thread's sleep and ours with one interrupt. */
static bool read_request(stack_reader *reader, thread_capture *capture)
{
    snapshot *snap = reader->snap;
    uintptr_t context = capture->thread.context;
    size_t late_reads = snapshot_late_reads(snap);
    snapshot_enter_phase(snap, PHASE_INTERPRETER);
    uintptr_t tree = context_tree(snap, context);
    snapshot_enter_phase(snap, PHASE_OTHER);
    request_context_read(snap, context, &capture->request);
    return tree == 0 || (context_had_tree(snap, context, tree) &&
                         (snapshot_late_reads(snap) == late_reads ||
                          context_has_tree(&reader->memory, context, tree)));
}

static void read_activity(stack_reader *reader, capture_hints *hints, thread_capture *capture)
{
    snapshot *snap = reader->snap;
    capture->handles_exception = stack_handles_exception(capture->stack, &capture->thread);
    capture->is_in_gc = thread_is_in_gc(snap, &capture->thread, capture->stack);
    capture_step(snap, hints, capture);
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

typedef struct {
    uint64_t last; /* count of switches, or 0 */
    int hopeless;  /* attempts in a row */
} switch_rate;

/* A hub can switch greenlets faster than a thread can be copied. Retries would then all fail, and
 * each slows the thread, by taking from its cache the memory that it writes. */
static bool switches_too_fast(const thread_capture *capture, switch_rate *rate)
{
    uint64_t switches = capture->thread.context_switches;
    bool is_hopeless = rate->last != 0 && switches - rate->last >= SWITCHES_PER_HOPELESS_ATTEMPT;
    *rate = (switch_rate){switches, is_hopeless ? rate->hopeless + 1 : 0};
    return capture->greenlets.thread.hub != 0 && rate->hopeless >= HOPELESS_ATTEMPTS;
}

static void capture_with_retries(stack_reader *reader, retry_state *retry, capture_hints *hints,
                                 thread_capture *out)
{
    mismatches so_far = {0};
    switch_rate rate = {0};
    int context_retries = 0;
    read_attempt attempt;
    for (;;) {
        const py_stack *stack = stable_stack_read(reader, retry, &attempt);
        *out = (thread_capture){.thread = attempt.thread, .gil = attempt.gil, .stack = stack};
        if (stack == NULL) {
            return;
        }
        bool has_greenlets = capture_greenlets(reader, out);
        worker_root_trim(reader->stack_storage);
        /* Near the limit, a true stack is worth having even without its parents or its task. */
        bool is_last_chance = switches_too_fast(out, &rate) || retry_is_nearly_exhausted(retry);
        if ((!has_greenlets && !is_last_chance) ||
            !find_origin(reader->snap, &attempt.jobs_before, &attempt.jobs_after, out)) {
            continue;
        }
        bool has_right_task = is_acceptable(capture_running_task(reader, hints, out), &so_far) &&
                              ancestors_are_whole(reader, out->task);
        if (!has_right_task && !is_last_chance) {
            continue;
        }
        if (!read_request(reader, out) && context_retries++ < CONTEXT_RETRIES && !is_last_chance) {
            continue;
        }
        read_activity(reader, hints, out);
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
