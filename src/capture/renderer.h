/* renderer.h: turns frames into a window's stacks, and ticks into its samples.
 *
 * Ownership: it borrows the window. Every id that it returns is void after _use_window().
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    a stack keeps its `max_frames` leaf-most frames, under <N frames omitted>.
 */
#pragma once

#include "base/addr_map.h"
#include "base/buffer.h"
#include "interp/asyncio/task_graph.h"
#include "profile/window.h"

enum {
    MAX_FRAMES_LIMIT = 4096
};

typedef enum {
    MARKER_UNREADABLE,
    MARKER_OVERFLOW,
    MARKER_UNATTRIBUTED,
    MARKER_OTHER_THREADS,
    MARKER_NO_FRAME,
    MARKER_GC,
    MARKER_EXECUTOR,
    MARKER_EXECUTOR_QUEUE,
} marker;

/* A tick, or the start of sampling. */
typedef struct {
    int64_t ns; /* monotonic */
    int64_t tick;
} moment;

/* The latest sample of one thread or task. It stays open, so that equal ticks make one sample. */
typedef struct {
    sample open;
    moment charged_until;
    buffer *held; /* where its finished samples wait, if not in the window */
} track;

/* Part of a stack that is rendered once and used many times. */
typedef struct {
    frame_id *frames; /* leaf first */
    size_t depth;
    size_t omitted;
} stack_part;

typedef struct {
    window *win;
    size_t max_frames;
    bool task_markers;
    int64_t unix_minus_monotonic_ns;
    uint64_t samples; /* ticks charged, over all tracks */
    addr_map frame_ids;
    size_t depth;
    size_t omitted;
    frame_id stack[MAX_FRAMES_LIMIT + 1];
} renderer;

void renderer_use_window(renderer *r, window *win);
void renderer_free(renderer *r);

/* A stack is built from its leaf to its root, and ended by _stack() or _part(). */
void render_frame(renderer *r, code_position at);
void render_marker(renderer *r, marker which);
void render_task_chain(renderer *r, const task_node *task); /* and its ancestors' */
void render_saved_part(renderer *r, const stack_part *part);
stack_id render_stack(renderer *r);
bool render_part(renderer *r, stack_part *part); /* true if that changed it */

stack_id render_marker_stack(renderer *r, marker which);

/* Starts a new sample, unless the open one is the same. */
void track_switch(renderer *r, track *t, stack_id stack, labels_id labels);

/* Adds the wall time up to `until` to the open sample. */
void track_charge(renderer *r, track *t, moment until);
void track_flush(renderer *r, track *t);
