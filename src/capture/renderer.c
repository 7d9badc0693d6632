#include "capture/renderer.h"

#include "base/id_memo.h"
#include "os/clock.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_CACHED_FRAMES = 1 << 17
};

static const char *const marker_names[] = {
    [MARKER_UNREADABLE] = "<unreadable>",     [MARKER_OVERFLOW] = "<overflow>",
    [MARKER_UNATTRIBUTED] = "<unattributed>", [MARKER_OTHER_THREADS] = "<other threads>",
    [MARKER_NO_FRAME] = "<no Python frame>",  [MARKER_GC] = "<GC>",
    [MARKER_EXECUTOR] = "<executor>",         [MARKER_EXECUTOR_QUEUE] = "<executor queue>",
};

void renderer_use_window(renderer *r, window *win)
{
    r->win = win;
    r->unix_minus_monotonic_ns = clock_unix_ns() - clock_monotonic_ns();
    addr_map_clear(&r->frame_ids);
}

void renderer_free(renderer *r)
{
    addr_map_free(&r->frame_ids);
}

static bool has_room(const renderer *r)
{
    return r->depth < r->max_frames;
}

static frame_id intern_position(renderer *r, code_position at)
{
    const code_info *code = at.code;
    source_position position = code_source_position(at);
    frame_info frame = {code->name,    code->module,    code->file, code->first_line,
                        position.line, position.column, 0};
    return window_frame(r->win, &frame);
}

void render_frame(renderer *r, code_position at)
{
    if (at.code->is_ours) {
        return; /* like an extension's, our time belongs to the line that called us */
    }
    if (!has_room(r)) {
        r->omitted++;
        return;
    }
    uint64_t key = (uint64_t)at.code->serial << 32 | (uint32_t)(at.unit + 1);
    frame_id id;
    if (!id_memo_get(&r->frame_ids, key, &id)) {
        if (r->frame_ids.count == MAX_CACHED_FRAMES) {
            addr_map_clear(&r->frame_ids);
        }
        id = id_memo_put(&r->frame_ids, key, intern_position(r, at));
    }
    r->stack[r->depth++] = id;
}

static void render_named(renderer *r, text name, text file)
{
    r->stack[r->depth++] = window_frame(r->win, &(frame_info){.name = name, .file = file});
}

void render_marker(renderer *r, marker which)
{
    if (has_room(r)) {
        render_named(r, text_of(marker_names[which]), TEXT(""));
    }
}

static void render_task_marker(renderer *r, const task_node *task)
{
    if (!r->task_markers || !has_room(r)) {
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

void render_task_chain(renderer *r, const task_node *task)
{
    for (const task_node *node = task;; node = node->parent) {
        if (node->lost_frames) {
            render_marker(r, MARKER_OVERFLOW);
        }
        for (const task_frame *frame = node->innermost; frame != NULL; frame = frame->caller) {
            render_frame(r, frame->at);
        }
        render_task_marker(r, node);
        if (node->lost_ancestors) {
            render_marker(r, MARKER_OVERFLOW);
        }
        if (node->parent == NULL || closes_cycle(task, node, node->parent)) {
            return;
        }
        if (node->parent->status != TASK_SUSPENDED) {
            render_marker(r, MARKER_UNREADABLE);
            return;
        }
    }
}

void render_saved_part(renderer *r, const stack_part *part)
{
    size_t i = 0;
    for (; i < part->depth && has_room(r); i++) {
        r->stack[r->depth++] = part->frames[i];
    }
    r->omitted += part->depth - i + part->omitted;
}

stack_id render_stack(renderer *r)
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

bool render_part(renderer *r, stack_part *part)
{
    size_t bytes = r->depth * sizeof *r->stack;
    bool changed = part->depth != r->depth || part->omitted != r->omitted ||
                   (bytes > 0 && memcmp(part->frames, r->stack, bytes) != 0);
    if (changed) {
        free(part->frames);
        frame_id *frames = bytes > 0 ? malloc(bytes) : NULL;
        *part = frames != NULL ? (stack_part){memcpy(frames, r->stack, bytes), r->depth, r->omitted}
                               : (stack_part){.omitted = r->depth + r->omitted};
    }
    r->depth = r->omitted = 0;
    return changed;
}

stack_id render_marker_stack(renderer *r, marker which)
{
    render_marker(r, which);
    return render_stack(r);
}

void track_switch(renderer *r, track *t, stack_id stack, labels_id labels)
{
    if (stack != t->open.stack || labels != t->open.labels) {
        track_flush(r, t);
        t->open.stack = stack;
        t->open.labels = labels;
    }
}

void track_charge(renderer *r, track *t, moment until)
{
    if (until.tick <= t->charged_until.tick) {
        return;
    }
    int64_t ticks = until.tick - t->charged_until.tick;
    /* A task's account runs ahead by the ticks at which it ran, and ticks differ in length. */
    until.ns = until.ns > t->charged_until.ns ? until.ns : t->charged_until.ns;
    t->open.values[VALUE_WALL_TIME] += until.ns - t->charged_until.ns;
    t->open.values[VALUE_WALL_SAMPLES] += ticks;
    t->open.end_unix_ns = until.ns + r->unix_minus_monotonic_ns;
    t->charged_until = until;
    r->samples += (uint64_t)ticks;
}

void track_flush(renderer *r, track *t)
{
    if (t->open.values[VALUE_WALL_SAMPLES] != 0 || t->open.values[VALUE_CPU_TIME] != 0) {
        if (t->held == NULL || !buffer_append(t->held, &t->open, sizeof t->open)) {
            window_add(r->win, GROUP_TIME, &t->open);
        }
        memset(t->open.values, 0, sizeof t->open.values);
    }
}
