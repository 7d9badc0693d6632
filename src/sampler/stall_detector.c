#include "sampler/stall_detector.h"

#include "capture/labels.h"
#include "os/clock.h"

enum {
    MAX_HELD_SAMPLES = 4096
};

static sample *held_samples(const stall_watch *watch, size_t *count)
{
    *count = watch->held.size / sizeof(sample);
    return (sample *)(void *)watch->held.bytes;
}

void stall_watch_release(stall_watch *watch, workbench *bench, track *time)
{
    size_t count;
    const sample *held = held_samples(watch, &count);
    for (size_t i = 0; i < count; i++) {
        window_add(bench->render.win, GROUP_TIME, &held[i]);
    }
    watch->held.size = 0;
    watch->inherited = (sample){0};
    time->held = NULL;
}

void stall_watch_switch(stall_watch *watch, workbench *bench, track *time, const loop_step *step,
                        stack_id stack, labels_id labels)
{
    bool is_new = !is_same_step(&watch->step, step);
    if (is_new || watch->held.size >= MAX_HELD_SAMPLES * sizeof(sample)) {
        stall_watch_release(watch, bench, time);
    }
    if (is_new) {
        /* Not the tick's time: we may have been held up since then, before the step began. */
        watch->first_seen_ns = clock_monotonic_ns();
        watch->number = 0;
    }
    watch->step = *step;
    track_switch(&bench->render, time, stack,
                 watch->number != 0 ? labels_with_stall(bench->render.win, labels, watch->number)
                                    : labels);
    if (step->in_step && watch->number == 0 && time->held == NULL) {
        time->held = &watch->held;
        watch->inherited = time->open;
    }
}

void stall_watch_tick(stall_watch *watch, workbench *bench, track *time)
{
    /* From the first sighting, not from the tick before it: only what is certain makes a stall. */
    if (time->held == NULL || bench->now.ns - watch->first_seen_ns < bench->stall_threshold_ns) {
        return;
    }
    window *win = bench->render.win;
    watch->number = ++bench->stalls;
    size_t count;
    sample *held = held_samples(watch, &count);
    if (watch->inherited.values[VALUE_WALL_SAMPLES] > 0) {
        sample *first = count > 0 ? &held[0] : &time->open;
        for (int kind = 0; kind < VALUES_PER_SAMPLE; kind++) {
            first->values[kind] -= watch->inherited.values[kind];
        }
        window_add(win, GROUP_TIME, &watch->inherited);
    }
    for (size_t i = 0; i < count; i++) {
        held[i].labels = labels_with_stall(win, held[i].labels, watch->number);
    }
    time->open.labels = labels_with_stall(win, time->open.labels, watch->number);
    stall_watch_release(watch, bench, time);
}
