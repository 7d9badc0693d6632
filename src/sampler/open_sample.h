/* open_sample.h: the latest sample of one thread or task. It stays open for as long as the stack
 * and the labels stay the same, so that a run of equal ticks makes one sample.
 */
#pragma once

#include "sampler/tick.h"

typedef struct {
    sample current;
    moment charged_until;
    buffer *held; /* if set, finished samples go here instead of into the window */
} open_sample;

/* Starts a new sample, unless the current one has this stack and these labels. */
void open_sample_switch(open_sample *open, window *win, stack_id stack, labels_id labels);

/* Adds the wall time up to `until` to the current sample. */
void open_sample_charge(open_sample *open, tick_state *tick, moment until);
void open_sample_flush(open_sample *open, window *win);
