#include "capture/renderer.h"

#include "base/hash.h"
#include "base/private_heap.h"
#include "context/frame_text.h"

#include <stdio.h>

enum {
    MAX_CACHED_FRAMES = 1 << 17
};

void renderer_use_window(renderer *r, window *win)
{
    r->win = win;
    if (win != NULL && r->config.omits_endpoints) {
        window_omit_endpoints(win);
    }
    addr_map_clear(&r->frame_ids);
}

void renderer_free(renderer *r)
{
    addr_map_free(&r->frame_ids);
}

static bool has_room(const renderer *r)
{
    return r->depth < r->config.max_frames;
}

static frame_id intern_position(renderer *r, code_position at)
{
    const code_info *code = at.code;
    source_position position = code_source_position(at);
    frame_info frame = {code->name,    code->module,    code->file, code->first_line,
                        position.line, position.column, 0};
    return window_frame(r->win, &frame);
}

static frame_id remember(renderer *r, uint64_t key, frame_id id)
{
    if (r->frame_ids.count == MAX_CACHED_FRAMES) {
        addr_map_clear(&r->frame_ids);
    }
    return id_memo_put(&r->frame_ids, key, id);
}

static void render_frame(renderer *r, code_position at)
{
    if (at.code->is_ours) {
        return; /* as with a C extension, our time belongs to the line that called us */
    }
    if (!has_room(r)) {
        r->omitted++;
        return;
    }
    uint64_t key = (uint64_t)at.code->serial << 32 | (uint32_t)(at.unit + 1);
    frame_id id;
    if (!id_memo_get(&r->frame_ids, key, &id)) {
        id = remember(r, key, intern_position(r, at));
    }
    r->stack[r->depth++] = id;
}

static void render_named(renderer *r, text name, text file)
{
    r->stack[r->depth++] = window_frame(r->win, &(frame_info){.name = name, .file = file});
}

static void render_marker(renderer *r, text marker)
{
    if (has_room(r)) {
        render_named(r, marker, TEXT(""));
    }
}

static void render_task_marker(renderer *r, const task_node *task)
{
    if (!r->config.task_markers || !has_room(r)) {
        return;
    }
    char name[NAME_BYTES + sizeof " (4294967295 parents)"];
    size_t size = task->name.size;
    memcpy(name, task->name.bytes, size);
    if (task->parent_count > 1) {
        size += (size_t)snprintf(name + size, sizeof name - size, " (%u parents)",
                                 (unsigned)task->parent_count);
    }
    render_named(r, (text){name, size}, TEXT("<task>"));
}

/* Whether `ancestor` already stands between `task` and `child`, inclusive. */
static bool closes_cycle(const task_node *task, const task_node *child, const task_node *ancestor)
{
    while (task != ancestor && task != child) {
        task = task->parent;
    }
    return task == ancestor;
}

/* The task's frames, and then its ancestors'. */
static void render_task_chain(renderer *r, const task_node *task)
{
    const task_frame *innermost = task->chain.innermost;
    for (const task_node *node = task;; innermost = node->parent_frame, node = node->parent) {
        if (node->chain.lost_frames) {
            render_marker(r, MARKER_OVERFLOW);
        }
        for (const task_frame *frame = innermost; frame != NULL; frame = frame->caller) {
            render_frame(r, frame->at);
        }
        render_task_marker(r, node);
        if (node->lost_ancestors || node->chain.lost_callers) {
            render_marker(r, MARKER_OVERFLOW);
        }
        if (node->parent == NULL || closes_cycle(task, node, node->parent)) {
            return;
        }
        if (!task_parent_is_whole(node)) {
            render_marker(r, MARKER_UNREADABLE);
            return;
        }
    }
}

static void render_frames(renderer *r, const py_stack *stack, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++) {
        render_frame(r, stack->frames[i].at);
    }
}

static void render_remote_frames(renderer *r, const origin *from)
{
    text rest = origin_remote_frames(from);
    named_frame frame = {0};
    render_marker(r, MARKER_PROCESS_POOL);
    for (uint64_t i = 0; frame_text_take(&rest, &frame); i++) {
        if (!has_room(r)) {
            r->omitted++;
            continue;
        }
        /* This bit is never set in the key of a position. */
        uint64_t key = hash_mix(from->frames_hash, i) >> 1 | 1U << 31;
        frame_id id;
        if (!id_memo_get(&r->frame_ids, key, &id)) {
            frame_info info = {frame.name,    frame.module,    frame.file, frame.first_line,
                               frame.at.line, frame.at.column, 0};
            id = remember(r, key, window_frame(r->win, &info));
        }
        r->stack[r->depth++] = id;
    }
}

static void render_submitter(renderer *r, const origin *from)
{
    if (from->process == 0) {
        render_marker(r, MARKER_EXECUTOR);
    }
    for (size_t i = 0; i < from->depth; i++) {
        const frame_position *at = &from->frames[i];
        if (is_origin_boundary(at)) {
            render_marker(r, MARKER_EXECUTOR);
            continue;
        }
        const code_info *code = code_cache_find(r->codes, at->code, at->stamp, at->globals);
        if (code != NULL) {
            render_frame(r, (code_position){code, at->unit});
        } else {
            render_marker(r, MARKER_UNREADABLE); /* its code has been freed since */
        }
    }
    if (from->remote_size > 0) {
        render_remote_frames(r, from);
    }
    r->omitted += from->omitted;
}

/* The `count` frames nearest the root, and then those of `from`, which may be NULL. */
static void render_base(renderer *r, const py_stack *stack, size_t count, const origin *from)
{
    render_frames(r, stack, stack->depth - count, stack->depth);
    r->omitted += !stack->reaches_root;
    if (r->config.stitch && from != NULL) {
        render_submitter(r, from);
    }
}

static uint32_t level_of(const origin *from)
{
    return from != NULL ? from->level : 0;
}

/* A task may have a synchronous caller while its loop runs in a job. Then either origin may have
 * led to the other, and the later one has the frames of both. A greenlet with a caller in its
 * context is that caller itself. */
static bool stands_on_caller(const renderer *r, const task_node *task, const origin *caller,
                             uint32_t job_level)
{
    return r->config.stitch && ref_kind(task->ref) == KIND_ASYNCIO && level_of(caller) > job_level;
}

static void append_prefix(renderer *r, const loop_prefix *prefix)
{
    size_t i = 0;
    for (; i < prefix->depth && has_room(r); i++) {
        r->stack[r->depth++] = prefix->frames[i];
    }
    r->omitted += prefix->depth - i + prefix->omitted;
}

static stack_id finish_stack(renderer *r)
{
    if (r->omitted > 0) {
        r->stack[r->depth++] = window_omitted_frames(r->win, r->omitted);
    } else if (r->depth == 0) {
        render_marker(r, MARKER_NO_FRAME);
    }
    stack_id stack = window_stack(r->win, r->stack, r->depth);
    r->depth = r->omitted = 0;
    return stack;
}

stack_id render_thread(renderer *r, const thread_capture *capture, const loop_prefix *prefix)
{
    if (capture->stack == NULL) {
        return marker_stack(r->win, MARKER_UNREADABLE);
    }
    if (capture->is_in_gc) {
        render_marker(r, MARKER_GC);
    }
    if (capture->task == NULL) {
        render_base(r, capture->stack, capture->stack->depth, capture->origin);
        return finish_stack(r);
    }
    render_frames(r, capture->stack, 0, capture->task_depth);
    render_task_chain(r, capture->task);
    if (stands_on_caller(r, capture->task, capture->request.caller, level_of(capture->origin))) {
        render_base(r, capture->stack, capture->loop_base, capture->request.caller);
    } else if (prefix != NULL && ref_kind(capture->task->ref) != KIND_GREENLET) {
        append_prefix(r, prefix);
    } else {
        render_base(r, capture->stack, capture->loop_base, capture->origin);
    }
    return finish_stack(r);
}

stack_id render_suspended_task(renderer *r, const task_node *task, const origin *caller,
                               const loop_prefix *prefix)
{
    if (task->awaited.kind == AWAITS_QUEUED_JOB) {
        render_marker(r, MARKER_EXECUTOR_QUEUE);
    }
    render_task_chain(r, task);
    if (stands_on_caller(r, task, caller, prefix->origin_level)) {
        append_prefix(r, &(loop_prefix){.frames = prefix->frames,
                                        .depth = prefix->own.depth,
                                        .omitted = prefix->own.omitted});
        render_submitter(r, caller);
    } else if (ref_kind(task->ref) != KIND_GREENLET) {
        append_prefix(r, prefix);
    }
    return finish_stack(r);
}

stack_id render_task_alone(renderer *r, const task_node *task)
{
    if (task->awaited.kind == AWAITS_QUEUED_JOB) {
        render_marker(r, MARKER_EXECUTOR_QUEUE);
    }
    if (task->chain.lost_frames) {
        render_marker(r, MARKER_OVERFLOW);
    }
    for (const task_frame *frame = task->chain.innermost; frame != NULL; frame = frame->caller) {
        render_frame(r, frame->at);
    }
    return finish_stack(r);
}

stack_id render_unsampled_job(renderer *r, const origin *from)
{
    render_marker(r, MARKER_UNATTRIBUTED);
    if (r->config.stitch) {
        render_submitter(r, from);
    }
    return finish_stack(r);
}

bool render_loop_prefix(renderer *r, const thread_capture *capture, loop_prefix *prefix)
{
    render_base(r, capture->stack, capture->loop_base, NULL);
    size_t own_depth = r->depth;
    size_t own_omitted = r->omitted;
    if (r->config.stitch && capture->origin != NULL) {
        render_submitter(r, capture->origin);
    }
    size_t bytes = r->depth * sizeof *r->stack;
    bool changed = prefix->depth != r->depth || prefix->omitted != r->omitted ||
                   (bytes > 0 && memcmp(prefix->frames, r->stack, bytes) != 0);
    if (changed) {
        private_free(prefix->frames);
        frame_id *frames = bytes > 0 ? private_malloc(bytes) : NULL;
        *prefix = frames != NULL ? (loop_prefix){.frames = memcpy(frames, r->stack, bytes),
                                                 .depth = r->depth,
                                                 .omitted = r->omitted,
                                                 .own = {own_depth, own_omitted}}
                                 : (loop_prefix){.omitted = r->depth + r->omitted,
                                                 .own.omitted = own_depth + own_omitted};
    }
    prefix->origin_level = level_of(capture->origin);
    r->depth = r->omitted = 0;
    return changed;
}
