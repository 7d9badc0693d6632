#include "sampler/sampled_task.h"

moment tasks_estimate_change(const tasks_shared *shared, moment now)
{
    moment known =
        shared->listed_at.tick > shared->current_at.tick ? shared->listed_at : shared->current_at;
    int64_t ticks = now.tick - known.tick;
    return ticks < 2 ? known
                     : (moment){known.ns + ((now.ns - known.ns) / ticks * (ticks / 2)),
                                known.tick + (ticks / 2)};
}

void sampled_task_charge(sampled_task *t, tick_state *tick, moment until)
{
    if (until.tick <= t->open.charged_until.tick) {
        return;
    }
    if (t->found == FOUND_NO_SAMPLE) {
        t->open.charged_until = until;
        return;
    }
    tick->unreadable += t->found == FOUND_TORN;
    if (t->found == FOUND_NOT_READ) {
        tick->overflowed++;
        open_sample_switch(&t->open, tick->win, STACK_OVERFLOW,
                           labels_of_state(tick->win, STATE_AWAITING));
    }
    open_sample_charge(&t->open, tick, until);
}

/* Opens the sample that the task's time goes to from here on. */
static void start_sample(sampled_task *t, window *win, const tasks_shared *shared,
                         sampled_thread *thread, const task_node *task)
{
    request_context request;
    request_context_read(shared->reader->snap, task->head.context, &request);
    bool is_torn = t->found == FOUND_TORN;
    stack_id stack = is_torn ? marker_stack(win, MARKER_UNREADABLE)
                             : render_suspended_task(shared->renderer, task, &thread->loop.prefix);
    open_sample_switch(&t->open, win, stack,
                       labels_of_sample(win, &thread->labels, STATE_AWAITING, task,
                                        !is_torn && task->handles_exception, &request));
}

static sampled_thread *thread_of_loop(const tasks_shared *shared, uintptr_t loop)
{
    for (size_t i = 0; i < thread_count(&shared->loop_threads); i++) {
        if (threads_in(&shared->loop_threads)[i]->loop.address == loop) {
            return threads_in(&shared->loop_threads)[i];
        }
    }
    return NULL;
}

void sampled_task_update(sampled_task *t, tick_state *tick, const tasks_shared *shared,
                         const task_node *task)
{
    if (sampled_task_was_read(t)) {
        sampled_task_charge(t, tick, shared->current_at);
    }
    sampled_thread *thread = thread_of_loop(shared, task->head.loop);
    bool is_whole = task_was_read_whole(task);
    bool is_under_eager_task = thread != NULL && thread->loop.runs_eager_task &&
                               task->status == TASK_EXECUTING &&
                               thread->loop.running_task != t->address;
    if (task->status == TASK_GONE && shared->listed_at.tick != tick->now.tick) {
        sampled_task_charge(t, tick, tasks_estimate_change(shared, tick->now));
    }
    if (task->status == TASK_GONE || thread == NULL || is_under_eager_task ||
        (is_whole && task->awaits == AWAITS_TASK)) {
        if (t->found == FOUND_TORN) {
            sampled_task_charge(t, tick, t->torn_at);
        }
        t->found = FOUND_NO_SAMPLE;
        sampled_task_charge(t, tick, tick->now);
    } else if (is_whole) {
        t->found = FOUND_AWAITING;
        start_sample(t, tick->win, shared, thread, task);
        open_sample_charge(&t->open, tick, tick->now);
    } else {
        /* If it was read at the last tick, it can only have woken since this one began. */
        if (sampled_task_was_read(t) && t->open.charged_until.tick == tick->previous.tick) {
            sampled_task_charge(t, tick, tick->now);
        }
        t->found = FOUND_TORN; /* the rest of its time is charged after the next read */
        t->torn_at = tick->now;
        start_sample(t, tick->win, shared, thread, task);
    }
}
