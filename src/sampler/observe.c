#include "sampler/observe.h"

#include "base/hash.h"
#include "base/os_sched.h"
#include "interp/gc_watch.h"
#include "sampler/origin_map.h"

/* Each takes a few microseconds, and most observations need one. */
enum {
    SIGHTINGS_THAT_SETTLE = 3,
    TORN_BEFORE_STEPPING_ASIDE = 8,
    PICKY_ATTEMPTS = 8,
    STRICT_ATTEMPTS = 28,
    MAX_ATTEMPTS = 40,
};

enum {
    SPARE_RANGES = 10
};

typedef struct {
    origin_link links[LINKS_PER_THREAD];
    size_t count;
    uint32_t entries;
} link_list;

static void read_links(uint64_t thread, link_list *list)
{
    list->entries = origin_map_entries(thread);
    list->count = origin_map_find(thread, list->links);
}

/* The innermost job that this stack is inside. *callee_depth counts the frames above its caller. */
static origin_link link_in_stack(const link_list *list, const py_stack *stack, size_t *callee_depth)
{
    origin_link found = {0};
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
static bool find_origin(workbench *bench, const link_list *before, const link_list *after,
                        observation *seen)
{
    const py_stack *stack = bench->stack;
    size_t callee_depth = 0;
    origin_link earlier = link_in_stack(before, stack, &callee_depth);
    origin_link later = link_in_stack(after, stack, &callee_depth);
    origin_link link = later.job != 0 ? later : earlier;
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

/* Returns 0, or a doubt: a coroutine is running, but not the current task's. */
static uint64_t find_task(workbench *bench, observer_memory *memory, observation *seen)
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

/* What the attempts at one observation have seen so far. */
typedef struct {
    int number;
    int unlisted;
    int torn_in_a_row;
    bool was_in_generator;
    doubts stack_doubt;
    doubts task_doubt;
    link_list links_before;
} attempts;

/* Unlike the stack, this is read at one instant, and so without bias. */
static bool is_in_generator(const thread_state *thread)
{
    return thread->top_frame < thread->chunk || thread->top_frame >= thread->chunk_limit;
}

static bool attempt_stack(workbench *bench, attempts *tried, observation *seen)
{
    /* A generator tears most often. Taking whatever comes next in its place would move its time to
     * its consumer, so we wait a little for it to come back. Waiting long would move the time of
     * any restless code to the calm code after it. */
    tried->was_in_generator |= tried->number == 1 && is_in_generator(&seen->thread);
    if (tried->number <= PICKY_ATTEMPTS && tried->was_in_generator &&
        !is_in_generator(&seen->thread)) {
        tried->torn_in_a_row = 0;
        return false;
    }
    const py_stack *stack = bench->stack;
    bool whole = stack_read(bench->snap, bench->codes, &seen->thread, bench->stack);
    tried->torn_in_a_row = whole ? 0 : tried->torn_in_a_row + 1;
    link_list links_after;
    read_links(seen->thread.id, &links_after);

    /* A freed state can look whole, and its thread lives on if C code only borrowed it for a call.
     * A listed one can look unlisted too, but only while a neighbour comes or goes. */
    if ((!whole || stack->depth == 0) && !thread_is_listed(bench->snap, &seen->thread)) {
        tried->unlisted++;
        return false;
    }
    return whole && !(stack->is_loose && tried->number <= STRICT_ATTEMPTS) &&
           settle(stack->doubt, &tried->stack_doubt) &&
           find_origin(bench, &tried->links_before, &links_after, seen);
}

static bool attempt_task(workbench *bench, attempts *tried, observer_memory *memory,
                         observation *seen)
{
    bool agrees = settle(find_task(bench, memory, seen), &tried->task_doubt) &&
                  ancestors_are_whole(bench, seen->task);
    return agrees || tried->number > STRICT_ATTEMPTS; /* a true stack is worth having without it */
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
static bool attempt_circumstances(workbench *bench, const attempts *tried, observer_memory *memory,
                                  observation *seen)
{
    read_circumstances(bench, memory, seen);
    if (tried->links_before.count == 0 || tried->number > STRICT_ATTEMPTS) {
        return true;
    }
    link_list now;
    read_links(seen->thread.id, &now);
    return now.entries == tried->links_before.entries && now.count == tried->links_before.count;
}

observation_result observe_thread(workbench *bench, uintptr_t address, uint64_t id,
                                  observer_memory *memory, observation *seen)
{
    snapshot *snap = bench->snap;
    attempts tried = {0};
    for (tried.number = 1; tried.number <= MAX_ATTEMPTS; tried.number++) {
        read_links(id, &tried.links_before);
        snapshot_replay(snap, &memory->plan);
        *seen = (observation){0};
        if (!thread_list_read(snap, &seen->list) || !gil_read(snap, &seen->gil) ||
            !thread_state_read(snap, address, &seen->thread) || seen->thread.id != id) {
            return THREAD_GONE;
        }
        if (attempt_stack(bench, &tried, seen) && attempt_task(bench, &tried, memory, seen) &&
            attempt_circumstances(bench, &tried, memory, seen)) {
            bool was_surprised = tried.number > 1 || snapshot_late_reads(snap) > 0;
            snapshot_save_plan(snap, &memory->plan, was_surprised ? SPARE_RANGES : 0);
            return THREAD_SEEN;
        }
        if (snapshot_late_reads(snap) > 0) {
            snapshot_save_plan(snap, &memory->plan, SPARE_RANGES);
        }
        if (tried.torn_in_a_row == TORN_BEFORE_STEPPING_ASIDE) {
            sched_step_aside(); /* we may have taken its core while it was between two frames */
            tried.torn_in_a_row = 0;
        }
    }
    *seen = (observation){.thread = seen->thread, .gil = seen->gil, .list = seen->list};
    return tried.unlisted == MAX_ATTEMPTS ? THREAD_GONE : THREAD_TORN;
}
