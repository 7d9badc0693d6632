/* stall_detector.h: puts the label `loop stall` on every sample of a loop step that lasts too long.
 *
 * That is known only part of the way through the step, so until then its samples are held back.
 *
 * Ownership: one for each thread; all zeros at first. The thread's open sample points at `held`
 *            while samples are being held.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    4,096 samples are held. If a step has more, or the window ends before the step is
 *            known to be a stall, its first samples go unlabelled.
 */
#pragma once

#include "interp/asyncio/loop_steps.h"
#include "sampler/open_sample.h"

typedef struct {
    loop_step step;
    int64_t first_seen_ns;
    uint64_t first_switches;
    int64_t number; /* of the stall; 0 until the step is one */
    buffer held;
    sample inherited; /* the part of the step's first sample that belongs to earlier steps */
} stall_detector;

/* Call for a thread that has been seen in `step`, before its sample is switched. Returns `labels`,
 * with the stall's label if the step is already a stall. */
labels_id stall_note_step(stall_detector *d, const tick_state *tick, open_sample *open,
                          const loop_step *step, labels_id labels);

/* Call after the switch. Holds back the samples of a step that may yet become a stall. */
void stall_hold_samples(stall_detector *d, open_sample *open);

/* Call at each tick at which the thread is still in that step. *stalls counts them over all
 * threads. */
void stall_check(stall_detector *d, const tick_state *tick, open_sample *open, int64_t threshold_ns,
                 int64_t *stalls);

/* Records CPU that the thread sampled itself, as part of the step if it falls inside. */
void stall_add_sample(stall_detector *d, window *win, open_sample *open, sample cpu,
                      uint64_t context_switches);

/* Call before the open sample is flushed at the end of a window. */
void stall_release_samples(stall_detector *d, window *win, open_sample *open);
