/* thread_rest.h: where a thread was at its last read, and what it stands for if it is found to have
 * moved by a search that looked at only some of the threads.
 *
 * A search that picks one thread in N finds a move N - 1 ticks late on average, and misses most
 * short ones altogether. So a move that it does find takes N - 1 ticks from the sample before it.
 * They are an estimate, and have no task, span or timestamp.
 *
 * Ownership: one for each sampled thread; all zeros at first.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    an estimate is at most 64 ticks, and no more than have passed since the last read.
 */
#pragma once

#include "capture/thread_capture.h"
#include "interp/stack/tripwire.h"
#include "sampler/open_sample.h"

typedef struct {
    tripwire wire;
    /* Set for one poll, and otherwise 0. The N above for a move that leaves the wire as it was, and
     * for one that trips it. */
    uint16_t one_in;
    uint16_t one_in_if_tripped;
    bool is_untripped; /* by its last read, if `one_in` was set for that */
} thread_rest;

void thread_rest_note_read(thread_rest *rest, safe_reader *memory, const thread_capture *capture);

/* Call before this tick is given to `seen`. */
void thread_rest_add_estimate(const thread_rest *rest, open_sample *open, tick_state *tick,
                              const sample *seen);

/* For a thread that has been found to have ended: how far to charge its open sample. */
moment thread_rest_estimate_end(const thread_rest *rest, const open_sample *open,
                                const tick_state *tick);
