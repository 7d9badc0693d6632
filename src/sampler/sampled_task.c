#include "sampler/sampled_task.h"

#include "capture/labels.h"

static void add_sample(const task_state *state, tick_state *tick, elapsed length, labels_id without,
                       int64_t end_unix_ns)
{
    if (state->found != FOUND_AWAITING || (length.tick == 0 && length.ns == 0)) {
        return;
    }
    sample row = {.stack = state->stack,
                  .labels = state->labels | without,
                  .values = {[VALUE_WALL_TIME] = length.ns, [VALUE_WALL_SAMPLES] = length.tick},
                  .end_unix_ns = end_unix_ns};
    window_add(tick->win, GROUP_TIME, &row);
    tick->samples += (uint64_t)length.tick;
}

bool sampled_task_check_frames(sampled_task *t, uint32_t checksum)
{
    bool is_news = !t->has_moved && t->frames_checksum != 0 && checksum != t->frames_checksum;
    t->has_moved_in_place |= is_news;
    t->has_moved |= is_news;
    t->frames_checksum = checksum;
    return is_news;
}

static elapsed take_time(sampled_task *t, moment until)
{
    elapsed length = time_between(t->charged_until, until);
    t->charged_until = time_add(t->charged_until, length);
    return length;
}

void sampled_task_charge(sampled_task *t, tick_state *tick, moment until)
{
    add_sample(&t->state, tick, take_time(t, until), 0,
               t->is_nameless ? 0 : until.ns + tick->unix_offset_ns);
}

void sampled_task_estimate(sampled_task *t, tick_state *tick, moment until, labels_id without)
{
    add_sample(&t->state, tick, take_time(t, until), without, 0);
}

void task_state_estimate(const task_state *state, tick_state *tick, elapsed length)
{
    add_sample(state, tick, length, LABELS_WITHOUT_TASK | LABELS_WITHOUT_SPAN, 0);
}

void task_time_add_marker(tick_state *tick, text marker, elapsed length)
{
    task_state state = {.found = FOUND_AWAITING,
                        .stack = marker_stack(tick->win, marker),
                        .labels = labels_of_state(tick->win, STATE_AWAITING)};
    task_state_estimate(&state, tick, length);
}
