#include "capture/thread_capture.h"

#include "base/hash.h"
#include "capture/stable_stack.h"
#include "interp/gc_watch.h"

enum {
    SIGHTINGS_THAT_SETTLE = 3
};

running_job link_in_stack(const job_list *list, const py_stack *stack, size_t *callee_depth)
{
    running_job found = {0};
    for (size_t i = 0; i < list->count; i++) {
        size_t index = stack_find_frame(stack, list->links[i].frame);
        if (index < stack->depth && list->links[i].job > found.job) {
            found = list->links[i];
            *callee_depth = index;
        }
    }
    return found;
}

/* The map is read on both sides of the copy. False if that leaves the job in doubt. */
static bool find_origin(workbench *bench, const job_list *before, const job_list *after,
                        observation *seen)
{
    const py_stack *stack = bench->stack;
    size_t callee_depth = 0;
    running_job earlier = link_in_stack(before, stack, &callee_depth);
    running_job later = link_in_stack(after, stack, &callee_depth);
    running_job link = later.job != 0 ? later : earlier;
    if (after->entries - before->entries > (later.job != 0 ? 1 : 0)) {
        return false; /* a whole job fitted in between, as it can while we are descheduled */
    }
    if (earlier.job != later.job) {
        if (earlier.job != 0 && later.job != 0) {
            return false;
        }
        /* A job began or ended. The pool calls everything else directly, and only the job via C. */
        if (callee_depth == 0 || !stack->frames[callee_depth - 1].called_from_c) {
            return true;
        }
    }
    seen->origin =
        link.origin != 0 ? origin_copy(bench->snap, link.origin, link.origin_hash) : NULL;
    return link.origin == 0 || seen->origin != NULL;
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

/* A loop written in C was entered from the least that the thread has been seen to stand on while it
 * ran: all of an idle stack, or what lies under a task. */
static size_t find_loop_base(const workbench *bench, observer_memory *memory, size_t task_depth)
{
    const py_stack *stack = bench->stack;
    size_t index = stack_find_code(stack, bench->asyncio->run_forever);
    size_t under_task = stack->depth - task_depth;
    if (index < stack->depth && index >= task_depth) {
        return stack->depth - index;
    }
    if (memory->loop_base == 0 || memory->loop_base > under_task ||
        hash_root_frames(stack, memory->loop_base) != memory->loop_base_hash) {
        memory->loop_base = under_task;
        memory->loop_base_hash = hash_root_frames(stack, under_task);
    }
    return memory->loop_base;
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

uint64_t observe_task(workbench *bench, observer_memory *memory, observation *seen)
{
    const asyncio_layout *asyncio = bench->asyncio;
    const py_stack *stack = bench->stack;
    snapshot *snap = bench->snap;
    seen->loop = asyncio != NULL ? thread_running_loop(snap, asyncio, &seen->thread) : 0;
    if (seen->loop == 0) {
        return 0;
    }
    future_head head;
    bool has_task =
        future_read(snap, asyncio, thread_running_task(snap, asyncio, &seen->thread, seen->loop),
                    &head) &&
        head.is_task;
    size_t root = has_task ? stack_find_frame(stack, task_root_frame(&head)) : stack->depth;
    seen->task_depth = root < stack->depth ? root + 1 : 0;
    uint64_t known_base = memory->loop_base_hash;
    seen->loop_base = find_loop_base(bench, memory, seen->task_depth);
    /* A task that we missed by a moment must not be taken for part of what the loop stands on. */
    if (memory->loop_base_hash != known_base && seen->task_depth == 0 &&
        depth_of_entry(stack, 0, stack->depth, true) != 0) {
        memory->loop_base = memory->loop_base_hash = 0;
        return hash_mix(seen->loop, seen->thread.context_switches);
    }

    size_t above_loop = stack->depth - seen->loop_base;
    bool more_coroutines = depth_of_entry(stack, seen->task_depth, above_loop, true) != 0;
    if (seen->task_depth > 0) {
        seen->covers_its_maker = more_coroutines;
    } else if (has_task && task_is_compiled(snap, &head)) {
        seen->task_depth = depth_of_entry(stack, 0, above_loop, false);
    } else {
        return more_coroutines ? hash_mix(seen->loop, seen->thread.context_switches) : 0;
    }
    task_graph_reset(bench->graph);
    seen->task = task_graph_add_running(bench->graph, &head);
    task_graph_read(bench->graph, snap, asyncio);
    return 0;
}

static bool ancestors_are_whole(workbench *bench, const task_node *task)
{
    bool is_late = snapshot_late_reads(bench->snap) > 0;
    if (task == NULL || task->parent == NULL) {
        return task == NULL ||
               (task->head.is_pending &&
                (!is_late || task_graph_is_unfinished(bench->graph, bench->asyncio, task)));
    }
    if (is_late) {
        task_graph_confirm(bench->graph, bench->asyncio);
    }
    return task_ancestors_are_suspended(task);
}

typedef struct {
    uint64_t last;
    int times;
} doubts;

/* Whether there is no doubt, or one that has come back as a torn read hardly ever does. */
static bool settle(uint64_t doubt, doubts *so_far)
{
    *so_far = (doubts){doubt, doubt == so_far->last ? so_far->times + 1 : 1};
    return doubt == 0 || so_far->times >= SIGHTINGS_THAT_SETTLE;
}

static bool agree_on_task(workbench *bench, doubts *so_far, observer_memory *memory,
                          observation *seen)
{
    return settle(observe_task(bench, memory, seen), so_far) &&
           ancestors_are_whole(bench, seen->task);
}

static void read_circumstances(workbench *bench, observer_memory *memory, observation *seen)
{
    snapshot *snap = bench->snap;
    request_context_read(snap, seen->thread.context, &seen->request);
    seen->handles_exception = stack_handles_exception(bench->stack, &seen->thread);
    seen->collects = thread_collects(snap, &seen->thread, bench->stack);
    if (seen->loop != 0) {
        seen->step = loop_step_read(snap, bench->asyncio, &seen->thread, bench->stack, seen->loop,
                                    seen->loop_base, &memory->steps);
    }
}

/* Each job has a new tree of variables, which is read late, and is gone if the job has ended. */
static bool is_in_same_job(const look *taken)
{
    if (taken->links_before.count == 0) {
        return true;
    }
    job_list now;
    running_jobs_read(taken->thread.id, &now);
    return now.entries == taken->links_before.entries && now.count == taken->links_before.count;
}

observation_result observe_thread(workbench *bench, uintptr_t address, uint64_t id,
                                  observer_memory *memory, observation *seen)
{
    watch watching = {.address = address, .id = id, .plan = &memory->plan};
    doubts task_doubt = {0};
    look taken;
    while (look_at_thread(bench, &watching, &taken)) {
        *seen = (observation){.thread = taken.thread, .gil = taken.gil, .list = taken.list};
        /* In the end a true stack is worth having without its task. */
        bool is_enough = watch_is_long(&watching);
        if (!find_origin(bench, &taken.links_before, &taken.links_after, seen) ||
            !(agree_on_task(bench, &task_doubt, memory, seen) || is_enough)) {
            continue;
        }
        read_circumstances(bench, memory, seen);
        if (is_in_same_job(&taken) || is_enough) {
            watch_end(bench, &watching);
            return THREAD_SEEN;
        }
    }
    *seen = (observation){.thread = taken.thread, .gil = taken.gil, .list = taken.list};
    return watching.is_gone ? THREAD_GONE : THREAD_TORN;
}
