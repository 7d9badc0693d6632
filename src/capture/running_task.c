#include "capture/running_task.h"

#include "base/hash.h"
#include "interp/tasks/task_kinds.h"
#include "interp/trio/trio_tasks.h"

bool capture_greenlets(stack_reader *reader, thread_capture *capture)
{
    return greenlet_stack_complete(reader->snap, reader->codes, &capture->thread,
                                   reader->stack_storage, &capture->greenlets);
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

uint64_t capture_loop_base_hash(const thread_capture *capture)
{
    /* Without the last frame's line: a loop is sometimes caught between two iterations. */
    return hash_mix(hash_root_frames(capture->stack, capture->loop_base - (capture->loop_base > 0)),
                    capture->loop_base);
}

/* A loop written in C has no frame of its own. It is taken to have been entered from the shallowest
 * stack seen while it ran: all of an idle stack, or the part under a task. That goes wrong in a
 * greenlet that does not stand on the loop. */
static void find_loop_base(capture_hints *hints, thread_capture *capture, bool may_be_outside)
{
    const py_stack *stack = capture->stack;
    size_t index = stack_find_role(stack, ROLE_RUNS_LOOP);
    size_t under_task = stack->depth - capture->task_depth;
    if (index < stack->depth) {
        /* The loop may have been entered again from a task, which is not taking a step meanwhile.
         */
        capture->task_depth = index < capture->task_depth ? 0 : capture->task_depth;
        capture->loop_base = stack->depth - index;
        hints->python_loop = capture->loop;
        return;
    }
    /* The copy was cut short, or the loop is just starting or stopping. */
    if (hints->python_loop == capture->loop && capture->task_depth == 0) {
        capture->is_outside_loop = true;
        return;
    }
    hints->python_loop = 0;
    if (hints->loop_base == 0 || hints->loop_base > under_task ||
        hash_root_frames(stack, hints->loop_base) != hints->loop_base_hash) {
        if (may_be_outside) {
            capture->is_outside_loop = true;
            return;
        }
        hints->loop_base = under_task;
        hints->loop_base_hash = hash_root_frames(stack, under_task);
    }
    capture->loop_base = hints->loop_base;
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

static void read_task(stack_reader *reader, thread_capture *capture, task_ref task,
                      const task_head *head)
{
    task_graph_reset(reader->graph);
    capture->task = task_graph_add_running(reader->graph, task, head);
    task_graph_read(reader->graph, reader->snap, reader->asyncio);
}

static size_t depth_of_task(snapshot *snap, const py_stack *stack, const task_head *task)
{
    size_t root = stack_find_frame(stack, coroutine_frame(task->coroutine));
    if (root == stack->depth) { /* only now, as it takes one more read */
        root = stack_find_frame(stack, coroutine_frame(await_chain_unwrap(snap, task->coroutine)));
    }
    return root < stack->depth ? root + 1 : 0;
}

/* For a stack in which no task was found. */
static uint64_t mismatch_of(const thread_capture *capture)
{
    size_t above_loop = capture->stack->depth - capture->loop_base;
    return depth_of_entry(capture->stack, 0, above_loop, true) != 0
               ? hash_mix(capture->loop, capture->thread.context_switches)
               : 0;
}

static uint64_t find_asyncio_task(stack_reader *reader, capture_hints *hints,
                                  thread_capture *capture)
{
    const py_stack *stack = capture->stack;
    snapshot *snap = reader->snap;
    task_head head;
    uintptr_t task = thread_running_task(snap, reader->asyncio, &capture->thread, capture->loop);
    bool has_task = future_read(snap, reader->asyncio, task, &head) && head.is_task;
    capture->task_depth = has_task ? depth_of_task(snap, stack, &head) : 0;
    bool is_compiled = has_task && capture->task_depth == 0 && task_is_compiled(snap, &head);
    uint64_t known_base = hints->loop_base_hash;
    find_loop_base(hints, capture,
                   capture->task_depth == 0 && !is_compiled &&
                       (has_task || capture->greenlets.thread.hub != 0));
    /* The frames of a task that has just ended must not be mistaken for the loop's base. */
    if (hints->loop_base_hash != known_base && capture->task_depth == 0 &&
        depth_of_entry(stack, 0, stack->depth, true) != 0) {
        hints->loop_base = hints->loop_base_hash = 0;
        return hash_mix(capture->loop, capture->thread.context_switches);
    }
    if (is_compiled) {
        capture->task_depth = depth_of_entry(stack, 0, stack->depth - capture->loop_base, false);
    } else if (capture->task_depth == 0) {
        return mismatch_of(capture);
    }
    read_task(reader, capture, task, &head);
    return 0;
}

static uint64_t find_trio_task(stack_reader *reader, thread_capture *capture, running_trio trio)
{
    task_head head;
    capture->is_trio = true;
    capture->loop = trio.runner;
    capture->loop_base = trio.base;
    capture->task_depth = trio_task_read(reader->snap, trio.task, &head)
                              ? depth_of_task(reader->snap, capture->stack, &head)
                              : 0;
    if (capture->task_depth == 0) {
        return mismatch_of(capture);
    }
    capture->step =
        (loop_step){true, capture->thread.context_switches, hash_mix(trio.task, trio.steps)};
    read_task(reader, capture, ref_of(trio.task, KIND_TRIO), &head);
    return 0;
}

static bool is_in_loop(const thread_capture *capture)
{
    return capture->loop != 0 && !capture->is_outside_loop;
}

uint64_t capture_running_task(stack_reader *reader, capture_hints *hints, thread_capture *capture)
{
    snapshot *snap = reader->snap;
    running_trio trio = trio_find_in_stack(snap, capture->stack);
    if (trio.runner != 0) {
        return find_trio_task(reader, capture, trio);
    }
    const asyncio_layout *asyncio = reader->asyncio;
    capture->loop = asyncio != NULL ? thread_running_loop(snap, asyncio, &capture->thread) : 0;
    uint64_t mismatch = capture->loop != 0 ? find_asyncio_task(reader, hints, capture) : 0;
    task_ref greenlet = capture->greenlets.scheduled;
    task_head head;
    if (!is_in_loop(capture) && greenlet != 0 && task_head_read(snap, asyncio, greenlet, &head)) {
        capture->task_depth = capture->stack->depth;
        /* Each switch counts as one of context. */
        capture->step = (loop_step){true, capture->thread.context_switches, 0};
        read_task(reader, capture, greenlet, &head);
    }
    return mismatch;
}

void capture_step(snapshot *snap, capture_hints *hints, thread_capture *capture)
{
    if (is_in_loop(capture) && !capture->is_trio) {
        capture->step = loop_step_read(snap, &capture->thread, capture->stack, capture->loop,
                                       capture->loop_base, &hints->steps);
    }
}
