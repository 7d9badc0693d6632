#include "sampler/block_observer.h"

#include "base/clock.h"
#include "base/thread.h"
#include "interp/gc_watch.h"
#include "interp/own_stack.h"
#include "interp/thread_names.h"
#include "sampler/labels.h"
#include "sampler/observed_stack.h"
#include "sampler/origin_map.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    KNOWN_THREADS = 16
};

#define NAME_TRUSTED_NS (100 * NS_PER_MS)

typedef struct {
    uint64_t id;
    uintptr_t object;
    int64_t named_at_ns;
    thread_labels labels;
} known_thread;

struct block_observer {
    safe_reader own_reader;
    snapshot *own; /* for the thread's state and frames */
    read_plan plan;
    known_thread threads[KNOWN_THREADS];
    workbench bench;
};

block_observer *block_observer_new(const sampler_config *config, const safe_reader *model)
{
    block_observer *observer = calloc(1, sizeof *observer);
    if (observer == NULL) {
        return NULL;
    }
    workbench *bench = &observer->bench;
    bench->reader = observer->own_reader = safe_reader_for_guests(model);
    observer->own = snapshot_new(&observer->own_reader);
    if (!workbench_open(bench, config) || observer->own == NULL) {
        block_observer_free(observer);
        return NULL;
    }
    return observer;
}

void block_observer_free(block_observer *observer)
{
    if (observer != NULL) {
        workbench_close(&observer->bench);
        read_plan_free(&observer->plan);
        snapshot_free(observer->own);
        free(observer);
    }
}

void block_observer_abandon(block_observer *observer)
{
    safe_reader_close(&observer->bench.reader);
    safe_reader_close(&observer->own_reader);
}

const window *block_observer_window(const block_observer *observer)
{
    return observer->bench.render.win;
}

bool block_observer_renew(block_observer *observer)
{
    window *fresh = window_new(false);
    if (fresh == NULL) {
        return false;
    }
    workbench *bench = &observer->bench;
    window_free(bench->render.win);
    renderer_use_window(&bench->render, fresh);
    code_cache_sweep(bench->codes);
    memset(observer->threads, 0, sizeof observer->threads);
    return true;
}

static thread_labels *label_thread(block_observer *observer, const thread_state *thread)
{
    workbench *bench = &observer->bench;
    known_thread *known = &observer->threads[thread->id % KNOWN_THREADS];
    uintptr_t object = thread_object_of(bench->stack);
    int64_t now_ns = clock_monotonic_ns();
    if (known->labels.tid != thread->tid || known->id != thread->id || known->object != object ||
        now_ns - known->named_at_ns > NAME_TRUSTED_NS) {
        *known = (known_thread){
            thread->id, object, now_ns, {.ident = thread->ident, .tid = thread->tid}};
        short_name *name = &known->labels.name;
        bool is_main = object == 0 && thread->tid == getpid();
        if (!thread_name_read(bench->snap, object, thread->ident, is_main, name,
                              &(object_slot){0}) ||
            name->size == 0) {
            thread_name_invent(thread->tid, is_main, name);
        }
    }
    return &known->labels;
}

/* The innermost job that the stack is inside. It cannot end, so nor can its origin. */
static const origin *find_origin(const py_stack *stack, uint64_t thread)
{
    origin_link links[LINKS_PER_THREAD];
    origin_link found = {0};
    for (size_t i = origin_map_find(thread, links); i > 0; i--) {
        const origin_link *link = &links[i - 1];
        if (link->job > found.job && stack_find_frame(stack, link->frame) < stack->depth) {
            found = *link;
        }
    }
    return (const origin *)found.origin;
}

/* A compiled coroutine has no frame, so its task begins where C was last entered above the loop. */
static size_t depth_of_compiled_task(const py_stack *stack, size_t above_loop)
{
    while (above_loop > 0 && !stack->frames[above_loop - 1].called_from_c) {
        above_loop--;
    }
    return above_loop;
}

static void find_task(workbench *bench, observation *seen)
{
    const asyncio_layout *asyncio = asyncio_layout_get();
    const py_stack *stack = bench->stack;
    snapshot *snap = bench->snap;
    future_head head;
    seen->loop = asyncio != NULL ? thread_running_loop(snap, asyncio, &seen->thread) : 0;
    if (seen->loop == 0 ||
        !future_read(snap, asyncio, thread_running_task(snap, asyncio, &seen->thread, seen->loop),
                     &head) ||
        !head.is_task) {
        return;
    }
    size_t loop = stack_find_code(stack, asyncio->run_forever);
    size_t root = stack_find_frame(stack, task_root_frame(&head));
    if (root < stack->depth) {
        seen->task_depth = root + 1;
    } else if (task_is_compiled(snap, &head) && loop < stack->depth) {
        seen->task_depth = depth_of_compiled_task(stack, loop);
    } else {
        return;
    }
    /* A loop written in C leaves no frame, and was entered from whatever lies under the task. */
    bool has_loop_frame = loop < stack->depth && loop >= seen->task_depth;
    seen->loop_base = stack->depth - (has_loop_frame ? loop : seen->task_depth);
    task_graph_reset(bench->graph);
    seen->task = task_graph_add_running(bench->graph, &head);
    task_graph_read(bench->graph, snap, asyncio);
}

static void read_circumstances(block_observer *observer, snapshot *own, observation *seen)
{
    workbench *bench = &observer->bench;
    seen->origin = find_origin(bench->stack, seen->thread.id);
    seen->handles_exception = stack_handles_exception(bench->stack, &seen->thread);
    seen->collects = thread_collects(own, &seen->thread, bench->stack);
    if (seen->thread.context == 0) {
        return;
    }
    snapshot_replay(bench->snap, &observer->plan);
    if (own_context_is_entered(own, &seen->thread)) {
        find_task(bench, seen);
    }
    request_context_read(bench->snap, seen->thread.context, &seen->request);
    snapshot_save_plan(bench->snap, &observer->plan, 0);
}

bool block_observe(block_observer *observer, stack_id *stack, labels_id *labels)
{
    workbench *bench = &observer->bench;
    own_thread_state self = own_state_find();
    bool in_place = self.state != 0 && self.is_attached;
    snapshot *own = observer->own;
    observation seen = {0};
    observer->own_reader.is_direct = in_place;
    snapshot_reset(own, false);
    snapshot_reset(bench->snap, false);
    code_cache_trim(bench->codes);

    bench->stack->depth = 0;
    bench->stack->reaches_root = true;
    bool is_readable = true;
    if (thread_state_read(own, self.state, &seen.thread)) {
        is_readable = own_stack_read(own, in_place, bench->codes, &seen.thread, bench->stack);
        read_circumstances(observer, own, &seen);
    } else {
        seen.thread = (thread_state){.ident = (uint64_t)pthread_self(), .tid = thread_native_id()};
    }

    renderer *r = &bench->render;
    *stack = is_readable ? render_observation(bench, &seen, NULL)
                         : render_marker_stack(r, MARKER_UNREADABLE);
    thread_labels *thread = label_thread(observer, &seen.thread);
    labels_set_origin(thread, seen.origin);
    *labels = labels_of_sample(r->win, thread, STATE_NONE, seen.task, seen.handles_exception,
                               &seen.request);
    safe_reader_leave(&bench->reader);
    safe_reader_leave(&observer->own_reader);
    return is_readable;
}
