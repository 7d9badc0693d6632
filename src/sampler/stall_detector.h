/* stall_detector.h: puts the label `loop stall` on every sample of a step that lasts too long.
 *
 * That is known only part of the way through, so until then the step's samples are held back.
 *
 * Ownership: one for each thread; all zeros at first. Its track points at it while it holds.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    4,096 samples are held. Of a step with more, and of one that a window's end cuts
 *            before it is known to be a stall, the first samples go unlabelled.
 */
#pragma once

#include "capture/stack_reader.h"
#include "interp/asyncio/loop_steps.h"

typedef struct {
    loop_step step;
    int64_t first_seen_ns;
    int64_t number; /* of the stall; 0 until it is one */
    buffer held;
    sample inherited; /* the part of the step's first sample that earlier steps make up */
} stall_watch;

/* As track_switch(), for a thread that has been seen in `step`. */
void stall_watch_switch(stall_watch *watch, workbench *bench, track *time, const loop_step *step,
                        stack_id stack, labels_id labels);

/* At each tick at which the thread is known to be in the step last seen. */
void stall_watch_tick(stall_watch *watch, workbench *bench, track *time);

/* Before the track is flushed at the end of a window. */
void stall_watch_release(stall_watch *watch, workbench *bench, track *time);
