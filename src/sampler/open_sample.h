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

/* Call before that. `weight_ns` is for one sample of CPU. */
void open_sample_add_cpu(open_sample *open, window *win, account_id account, int64_t weight_ns);
void open_sample_flush(open_sample *open, window *win);

static inline bool open_sample_takes(const open_sample *open, account_id account)
{
    return open->current.account == ACCOUNT_NONE || open->current.account == account;
}
