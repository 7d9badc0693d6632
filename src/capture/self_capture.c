#include "capture/self_capture.h"

#include "capture/labels.h"
#include "capture/observed_stack.h"
#include "interp/gc_watch.h"
#include "interp/stack/current_stack.h"
#include "interp/thread_names.h"
#include "os/clock.h"
#include "os/self.h"

#include <pthread.h>
#include <stdlib.h>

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
    snapshot *own; /* for the thread's state and frames */
    observer_memory memory;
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
    bench->reader = safe_reader_for_app_threads(model);
    observer->own = snapshot_new(&bench->reader);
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
        read_plan_free(&observer->memory.plan);
        snapshot_free(observer->own);
        free(observer);
    }
}

void block_observer_abandon(block_observer *observer)
{
    safe_reader_close(&observer->bench.reader);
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
        bool is_main = object == 0 && thread_is_main(thread->tid);
        if (!thread_name_read(bench->snap, object, thread->ident, is_main, name,
                              &(object_slot){0}) ||
            name->size == 0) {
            thread_name_invent(thread->tid, is_main, name);
        }
    }
    return &known->labels;
}

static void read_circumstances(block_observer *observer, current_state self, observation *seen)
{
    workbench *bench = &observer->bench;
    snapshot *own = observer->own;
    job_list links;
    running_jobs_read(seen->thread.id, &links);
    /* A job that this stack is inside cannot end meanwhile, so nor can its origin. */
    seen->origin = (const origin *)link_in_stack(&links, bench->stack, &(size_t){0}).origin;
    seen->handles_exception = stack_handles_exception(bench->stack, &seen->thread);
    seen->collects = thread_collects(own, &seen->thread, bench->stack);
    if (seen->thread.context == 0) {
        return;
    }
    /* A context's variables are in a tree that never changes, and so can be read in place. Tasks
     * cannot: the block may be the new home of a list of callbacks that still names its old one. */
    bool is_in_step = current_context_is_entered(own, &seen->thread);
    bool needs_copies = is_in_step || !self.excludes_others;
    if (needs_copies) {
        snapshot_replay(bench->snap, &observer->memory.plan);
    }
    if (is_in_step) {
        bench->asyncio = asyncio_layout_get();
        observe_task(bench, &observer->memory, seen);
    }
    request_context_read(self.excludes_others ? own : bench->snap, seen->thread.context,
                         &seen->request);
    if (needs_copies) {
        snapshot_save_plan(bench->snap, &observer->memory.plan, 0);
    }
}

bool block_observe(block_observer *observer, stack_id *stack, labels_id *labels)
{
    workbench *bench = &observer->bench;
    current_state self = current_state_find();
    snapshot *own = observer->own;
    observation seen = {.request.labels = TEXT("")};
    if (self.is_attached) {
        snapshot_read_in_place(own);
    } else {
        snapshot_reset(own, false);
    }
    snapshot_reset(bench->snap, false);
    code_cache_trim(bench->codes);

    bench->stack->depth = 0;
    bench->stack->reaches_root = true;
    bool is_readable = true;
    if (thread_state_read(own, self.state, &seen.thread)) {
        is_readable =
            current_stack_read(own, self.is_attached, bench->codes, &seen.thread, bench->stack);
        read_circumstances(observer, self, &seen);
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
    return is_readable;
}
