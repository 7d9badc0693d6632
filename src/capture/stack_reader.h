/* stack_reader.h: the tools and the clock that the parts of one sampler share during a tick.
 *
 * Ownership: the sampler owns it all. Each observer of blocks has one of its own.
 * Threads:   one at a time.
 * Fork:      the child abandons it.
 * Limits:    those of each tool.
 */
#pragma once

#include "capture/renderer.h"
#include "interp/stack/frames.h"
#include "sampler/sampler.h"

typedef struct {
    moment now;
    moment previous;
    int64_t period_ns;
    const asyncio_layout *asyncio; /* NULL until asyncio is imported */
    bool stitch;
    int64_t task_work_per_tick; /* on average */
    int64_t stall_threshold_ns;
    bool tasks_may_have_changed; /* since the last tick; set by whoever notices */

    int64_t stalls;
    uint64_t unreadable; /* samples */
    uint64_t overflowed; /* threads and tasks that were left unread */

    safe_reader reader;
    snapshot *snap;
    snapshot *spare_snap; /* a sampler's: these keep a first look while it takes later ones */
    buffer spare_frames;
    code_cache *codes;
    task_graph *graph;
    py_stack *stack;
    renderer render;
} workbench;

/* `bench` is all zeros but for its reader. False when out of memory; it is closed either way. */
bool workbench_open(workbench *bench, const sampler_config *config);
void workbench_close(workbench *bench);
