/* renderer.h: turns captured threads and tasks into a window's stacks.
 *
 * Ownership: it borrows the window and the code cache. Its ids are void after _use_window().
 * Threads:   one at a time.
 * Fork:      the child abandons it.
 * Limits:    a stack keeps its `max_frames` innermost frames, under <N frames omitted>.
 */
#pragma once

#include "base/addr_map.h"
#include "capture/config.h"
#include "capture/thread_capture.h"
#include "profile/keys.h"
#include "profile/window.h"

/* The frames from the one that entered an event loop to the root. All of the loop's tasks stand on
 * them, so they are rendered once. A hub's greenlets stand on nothing. */
typedef struct {
    frame_id *frames; /* leaf first */
    size_t depth;
    size_t omitted;
    struct {
        size_t depth;
        size_t omitted;
    } own;                 /* without the origin of the job that runs the loop */
    uint32_t origin_level; /* 0 outside a job */
} loop_prefix;

typedef struct {
    capture_config config;
    code_cache *codes;
    window *win;
    addr_map frame_ids;

    /* The stack that is being built, leaf first. */
    size_t depth;
    size_t omitted;
    frame_id stack[MAX_FRAMES_LIMIT + 1];
} renderer;

/* The owner sets `config` and `codes`, and then calls _use_window(). */
void renderer_use_window(renderer *r, window *win);
void renderer_free(renderer *r);

/* With its task's ancestors, and its job's submitter or its task's caller. `prefix` is NULL, or is
 * up to date. */
stack_id render_thread(renderer *r, const thread_capture *capture, const loop_prefix *prefix);
stack_id render_suspended_task(renderer *r, const task_node *task, const origin *caller,
                               const loop_prefix *prefix);

/* Without its ancestors and its loop. */
stack_id render_task_alone(renderer *r, const task_node *task);

/* <unattributed>, under the job's submitter. */
stack_id render_unsampled_job(renderer *r, const origin *from);

/* Brings `prefix` up to date, and returns whether it has changed. */
bool render_loop_prefix(renderer *r, const thread_capture *capture, loop_prefix *prefix);
