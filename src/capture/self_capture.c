#include "capture/self_capture.h"

#include "base/private_heap.h"
#include "capture/labels.h"
#include "capture/renderer.h"
#include "capture/running_task.h"
#include "context/worker_root.h"
#include "interp/gc_watch.h"
#include "interp/stack/current_stack.h"
#include "interp/thread_names.h"
#include "os/clock.h"
#include "os/self.h"

#include <pthread.h>

enum {
    CACHED_THREADS = 16
};

#define NAME_TRUSTED_NS (100 * NS_PER_MS)

typedef struct {
    uint64_t id;
    uintptr_t object;
    int64_t named_at_ns;
    thread_labels labels;
} cached_thread;

struct self_capturer {
    stack_reader reader; /* its spare snapshot serves for the thread's own state and frames */
    capture_hints hints;
    capture_hints interrupted_hints;
    cached_thread threads[CACHED_THREADS];
    renderer renderer;
};

self_capturer *self_capturer_new(capture_config config, const safe_reader *model)
{
    self_capturer *c = private_calloc(1, sizeof *c);
    if (c == NULL) {
        return NULL;
    }
    c->renderer.config = config;
    if (!stack_reader_open(&c->reader, safe_reader_for_app_threads(model)) ||
        !self_capturer_renew(c)) {
        self_capturer_free(c);
        return NULL;
    }
    c->renderer.codes = c->reader.codes;
    return c;
}

void self_capturer_free(self_capturer *c)
{
    if (c != NULL) {
        window_free(c->renderer.win);
        renderer_free(&c->renderer);
        stack_reader_close(&c->reader);
        read_plan_free(&c->hints.plan);
        read_plan_free(&c->interrupted_hints.plan);
        private_free(c);
    }
}

void self_capturer_abandon(self_capturer *c)
{
    safe_reader_abandon(&c->reader.memory);
}

const window *self_capturer_window(const self_capturer *c)
{
    return c->renderer.win;
}

labels_id self_capturer_add_label(self_capturer *c, labels_id labels, const label *extra)
{
    return window_labels(c->renderer.win, labels, extra, 1);
}

bool self_capturer_renew(self_capturer *c)
{
    window *fresh = window_new(false);
    if (fresh == NULL) {
        return false;
    }
    window_free(c->renderer.win);
    renderer_use_window(&c->renderer, fresh);
    code_cache_sweep(c->reader.codes);
    memset(c->threads, 0, sizeof c->threads);
    return true;
}

static thread_labels *label_thread(self_capturer *c, const thread_capture *capture,
                                   uint64_t failures_before)
{
    const thread_state *thread = &capture->thread;
    cached_thread *cached = &c->threads[thread->id % CACHED_THREADS];
    uintptr_t object = thread_object_of(capture->stack);
    int64_t now_ns = clock_monotonic_ns();
    if (cached->labels.tid != thread->tid || cached->id != thread->id || cached->object != object ||
        now_ns - cached->named_at_ns > NAME_TRUSTED_NS) {
        *cached = (cached_thread){
            thread->id, object, now_ns, {.ident = thread->ident, .tid = thread->tid}};
        short_name *name = &cached->labels.name;
        bool is_main = object == 0 && thread_is_main(thread->tid);
        if (!thread_name_read(c->reader.snap, object, thread->ident, is_main, name,
                              &(object_slot){0}) ||
            name->size == 0) {
            thread_name_default(thread->tid, is_main, name);
        }
        if (snapshot_failures(c->reader.snap) != failures_before) {
            cached->named_at_ns = now_ns - NAME_TRUSTED_NS;
        }
    }
    labels_set_origin(&cached->labels, capture->origin);
    return &cached->labels;
}

/* Returns the group of the job that is being timed. */
static job_group read_job_and_flags(snapshot *snap, thread_capture *capture)
{
    job_list jobs;
    running_jobs_read(capture->thread.id, &jobs);
    /* A job that this stack is inside cannot end meanwhile, so its origin needs no copy. */
    capture->origin = (const origin *)job_in_stack(&jobs, capture->stack, &(size_t){0}).origin;
    capture->handles_exception = stack_handles_exception(capture->stack, &capture->thread);
    capture->is_in_gc = thread_is_in_gc(snap, &capture->thread, capture->stack);
    return timed_job_of(&jobs).group;
}

static void read_context(self_capturer *c, current_state self, thread_capture *capture)
{
    stack_reader *reader = &c->reader;
    snapshot *own = reader->spare_snap;
    const thread_state *thread = &capture->thread;
    /* A context's variables are in an immutable tree, so they can be read in place. Tasks cannot:
     * we may be inside the realloc() of a list of callbacks that still points at its old block.
     * Nor can greenlets, as a hub may have been freed. */
    bool uses_greenlets =
        capture->stack->depth > 0 && greenlet_threads_find(thread->ident, thread->id).main != 0;
    bool is_in_step = thread->context != 0 && current_context_is_entered(own, thread);
    bool needs_copies = uses_greenlets || is_in_step || (thread->context != 0 && !self.holds_gil);
    if (needs_copies) {
        snapshot_replay(reader->snap, &c->hints.plan);
    }
    if (uses_greenlets) {
        capture_greenlets(reader, capture);
    }
    worker_root_trim(reader->stack_storage);
    read_job_and_flags(own, capture);
    /* A greenlet in a task may have a copy of the task's context, which nobody has entered. */
    bool may_be_in_task = is_in_step || (uses_greenlets && thread->context != 0);
    if (may_be_in_task || capture->greenlets.scheduled != 0) {
        reader->asyncio = learnt_asyncio;
        capture_running_task(reader, &c->hints, capture);
    }
    request_context_read(self.holds_gil ? own : reader->snap, capture->thread.context,
                         &capture->request);
    if (needs_copies) {
        snapshot_save_plan(reader->snap, &c->hints.plan, 0);
    }
}

bool capture_self(self_capturer *c, stack_id *stack, labels_id *labels)
{
    stack_reader *reader = &c->reader;
    current_state self = current_state_find();
    snapshot *own = reader->spare_snap;
    uint64_t failures = snapshot_failures(own);
    if (self.is_attached) {
        snapshot_read_in_place(own);
    } else {
        snapshot_reset(own, false);
    }
    snapshot_reset(reader->snap, false);
    code_cache_trim(reader->codes);

    py_stack *frames = reader->stack_storage;
    frames->depth = 0;
    frames->reaches_root = true;
    thread_capture capture = {.stack = frames, .request.labels = TEXT("")};
    bool is_readable = true;
    if (thread_state_read(own, self.state, &capture.thread)) {
        is_readable = self.is_attached
                          ? current_stack_read(reader->codes, &capture.thread, frames)
                          : stopped_stack_read(own, reader->codes, &capture.thread, frames);
        frames->depth = is_readable ? frames->depth : 0;
        read_context(c, self, &capture);
    } else {
        capture.thread =
            (thread_state){.ident = (uint64_t)pthread_self(), .tid = thread_native_id()};
    }

    window *win = c->renderer.win;
    *stack = is_readable ? render_thread(&c->renderer, &capture, NULL)
                         : marker_stack(win, MARKER_UNREADABLE);
    *labels = labels_of_sample(win, label_thread(c, &capture, failures), STATE_NONE, capture.task,
                               capture.handles_exception, &capture.request);
    safe_reader_leave(&reader->memory);
    return is_readable;
}

static bool read_interrupted(self_capturer *c, interruption *at, thread_capture *capture)
{
    stack_reader *reader = &c->reader;
    snapshot *snap = reader->snap;
    capture_hints *hints = &c->interrupted_hints;
    interpreter_peek(&(thread_list){0}, &capture->gil);
    snapshot_replay(snap, &hints->plan);
    if (!thread_state_read(snap, at->thread, &capture->thread) ||
        capture->thread.id != at->thread_id) {
        return false;
    }
    at->runs_python = thread_runs_python(&capture->thread, &capture->gil);
    at->context_switches = capture->thread.context_switches;
    if (!stopped_stack_read(snap, reader->codes, &capture->thread, reader->stack_storage)) {
        return false;
    }
    capture_greenlets(reader, capture);
    worker_root_trim(reader->stack_storage);
    at->job = read_job_and_flags(snap, capture);
    reader->asyncio = learnt_asyncio;
    if (capture->thread.context != 0 || capture->greenlets.scheduled != 0) {
        capture_running_task(reader, hints, capture);
        request_context_read(snap, capture->thread.context, &capture->request);
    }
    snapshot_save_plan(snap, &hints->plan, 0);
    return true;
}

bool capture_interrupted(self_capturer *c, interruption *at, stack_id *stack, labels_id *labels)
{
    window *win = c->renderer.win;
    thread_capture capture = {.stack = c->reader.stack_storage, .request.labels = TEXT("")};
    at->at_ns = clock_monotonic_ns();
    safe_reader_enter_handler(&c->reader.memory, at->tid);
    code_cache_trim(c->reader.codes);
    uint64_t failures = snapshot_failures(c->reader.snap);
    bool is_readable = read_interrupted(c, at, &capture);
    at->has_failed = snapshot_failures(c->reader.snap) != failures;
    is_readable &= !at->has_failed;
    if (is_readable) {
        thread_labels origin_only;
        labels_set_origin(&origin_only, capture.origin);
        *stack = render_thread(&c->renderer, &capture, NULL);
        *labels = labels_of_sample(win, &origin_only, STATE_LEFT_OUT, capture.task,
                                   capture.handles_exception, &capture.request);
    } else {
        *stack = marker_stack(win, MARKER_UNREADABLE);
        *labels = LABELS_NONE;
    }
    safe_reader_leave(&c->reader.memory);
    return is_readable;
}
