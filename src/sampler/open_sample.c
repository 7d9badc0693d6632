#include "sampler/open_sample.h"

void open_sample_switch(open_sample *open, window *win, stack_id stack, labels_id labels)
{
    if (stack != open->current.stack || labels != open->current.labels) {
        open_sample_flush(open, win);
        open->current.stack = stack;
        open->current.labels = labels;
    }
}

void open_sample_charge(open_sample *open, tick_state *tick, moment until)
{
    int64_t ticks = until.tick - open->charged_until.tick;
    if (ticks <= 0) {
        return;
    }
    /* A task's charged_until is moved on for each tick at which it ran. Ticks differ in length, so
     * it can be ahead in time while it is behind in ticks. */
    until.ns = until.ns > open->charged_until.ns ? until.ns : open->charged_until.ns;
    open->current.values[VALUE_WALL_TIME] += until.ns - open->charged_until.ns;
    open->current.values[VALUE_WALL_SAMPLES] += ticks;
    open->current.end_unix_ns = until.ns + tick->unix_offset_ns;
    open->charged_until = until;
    tick->samples += (uint64_t)ticks;
}

void open_sample_add_cpu(open_sample *open, window *win, account_id account, int64_t weight_ns)
{
    if (account == ACCOUNT_NONE) {
        return; /* it could not be scaled */
    }
    if (!open_sample_takes(open, account)) {
        open_sample_flush(open, win);
    }
    open->current.account = account;
    open->current.values[VALUE_CPU_TIME] += weight_ns;
    open->current.values[VALUE_CPU_SAMPLES]++;
}

void open_sample_flush(open_sample *open, window *win)
{
    sample *s = &open->current;
    if (s->values[VALUE_WALL_SAMPLES] != 0 || s->values[VALUE_CPU_TIME] != 0) {
        if (open->held == NULL || !buffer_append(open->held, s, sizeof *s)) {
            window_add(win, GROUP_TIME, s);
        }
        memset(s->values, 0, sizeof s->values);
        s->account = ACCOUNT_NONE;
    }
}
