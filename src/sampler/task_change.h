/* task_change.h: divides the time since a task was last seen between its old state and its new. */
#pragma once

#include "sampler/task_visitor.h"

typedef struct {
    sampled_task *task;
    task_page *page;
    moment frames_seen_at; /* of that page */
    moment seen_at;        /* until when it is known to have been as we have it */
    moment changed_at;     /* from when it is taken to be as it is now */
    elapsed before; /* the part of an active visit's time before the task was active or alive, or
                     * for which a new one ran */
} task_change;

/* Call before the page counts as seen at `now`. */
task_change task_change_of(sampled_task *t, task_page *page, bool is_idle, moment now);

/* For a greenlet that only its read has shown to have moved. */
void task_change_date_by_frames(const visit *v, task_change *c);

/* The last tick before `start_ns`, on the monotonic clock. It is no earlier than what has been
 * charged, and at most `most_ticks` before the previous tick. */
moment task_change_start_of_request(const sampled_task *t, const tick_state *tick, int64_t start_ns,
                                    int64_t most_ticks);

/* For a task that has been read, or that needs no read. */
void task_change_apply(const visit *v, const task_change *c, const task_reading *reading);

/* For a task that is running, or was torn. Its last state stands for the time since, though the
 * span may be long over. */
void task_change_postpone(const visit *v, const task_change *c);

/* For a task that is not read. Returns the time that others must stand for. */
elapsed task_change_pass_on(const visit *v, const task_change *c);

/* For a task that is running at this tick, and so is in its thread's sample. */
void task_change_skip_tick(tick_state *tick, sampled_task *t, task_page *page);

/* For a task that leaves its set between two visits. Its state becomes unknown, from its last visit
 * or from `changed_at`, whichever is later. */
void task_change_interrupt(task_visitor *visitor, tick_state *tick, sampled_task *t,
                           task_page *page, moment changed_at);

/* For a task at whose address another has been born. */
void task_change_end(task_visitor *visitor, tick_state *tick, sampled_task *t, task_page *page,
                     bool is_idle);
