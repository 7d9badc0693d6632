#include "sampler/stall_detector.h"

#include "capture/labels.h"

enum {
    MAX_HELD_SAMPLES = 4096
};

void stall_release_samples(stall_detector *d, window *win, open_sample *open)
{
    for (size_t i = 0; i < BUFFER_COUNT(d->held, sample); i++) {
        window_add(win, GROUP_TIME, &BUFFER_ITEMS(d->held, sample)[i]);
    }
    d->held.size = 0;
    d->inherited = (sample){0};
    open->held = NULL;
}

labels_id stall_note_step(stall_detector *d, const tick_state *tick, open_sample *open,
                          const loop_step *step, labels_id labels)
{
    window *win = tick->win;
    bool is_new = !is_same_step(&d->step, step);
    if (is_new || d->held.size >= MAX_HELD_SAMPLES * sizeof(sample)) {
        stall_release_samples(d, win, open);
    }
    if (is_new) {
        /* Not the tick's time: we may have been delayed since then, before the step began. */
        d->first_seen_ns = tick_clock_ns(tick);
        d->first_switches = step->context_switches;
        d->number = 0;
    }
    d->step = *step;
    return d->number != 0 ? labels_with_stall(win, labels, d->number) : labels;
}

void stall_hold_samples(stall_detector *d, open_sample *open)
{
    if (d->step.in_step && d->number == 0 && open->held == NULL) {
        open->held = &d->held;
        d->inherited = open->current;
    }
}

void stall_add_sample(stall_detector *d, window *win, open_sample *open, sample cpu,
                      uint64_t context_switches)
{
    bool is_in_step = d->step.in_step && context_switches >= d->first_switches &&
                      context_switches <= d->step.context_switches;
    if (is_in_step && d->number != 0) {
        cpu.labels = labels_with_stall(win, cpu.labels, d->number);
    }
    const sample *current = &open->current;
    if (current->values[VALUE_WALL_SAMPLES] > 0 && current->stack == cpu.stack &&
        current->labels == cpu.labels && open_sample_takes(open, cpu.account)) {
        open_sample_add_cpu(open, win, cpu.account, cpu.values[VALUE_CPU_TIME]);
    } else if (cpu.account != ACCOUNT_NONE) {
        open_sample alone = {.current = cpu, .held = is_in_step ? open->held : NULL};
        open_sample_flush(&alone, win);
    }
}

void stall_check(stall_detector *d, const tick_state *tick, open_sample *open, int64_t threshold_ns,
                 int64_t *stalls)
{
    /* Timed from when the step was first seen, not from the tick before, so no stall is false. */
    if (open->held == NULL || tick->now.ns - d->first_seen_ns < threshold_ns) {
        return;
    }
    d->number = ++*stalls;
    size_t count = BUFFER_COUNT(d->held, sample);
    sample *held = BUFFER_ITEMS(d->held, sample);
    if (d->inherited.values[VALUE_WALL_SAMPLES] > 0) {
        size_t at = 0;
        while (at < count && held[at].values[VALUE_WALL_SAMPLES] == 0) {
            at++;
        }
        sample *first = at < count ? &held[at] : &open->current;
        for (int i = 0; i < VALUES_PER_SAMPLE; i++) {
            first->values[i] -= d->inherited.values[i];
        }
        window_add(tick->win, GROUP_TIME, &d->inherited);
    }
    for (size_t i = 0; i < count; i++) {
        held[i].labels = labels_with_stall(tick->win, held[i].labels, d->number);
    }
    open->current.labels = labels_with_stall(tick->win, open->current.labels, d->number);
    stall_release_samples(d, tick->win, open);
}
