#include "sampler/sampled_task.h"

moment calendar_boundary(const task_calendar *calendar, moment now)
{
    moment known = calendar->census_at.tick > calendar->current_at.tick ? calendar->census_at
                                                                        : calendar->current_at;
    int64_t ticks = now.tick - known.tick;
    return ticks < 2 ? known
                     : (moment){known.ns + ((now.ns - known.ns) / ticks * (ticks / 2)),
                                known.tick + (ticks / 2)};
}

void account_hold(task_account *a, workbench *bench, moment until)
{
    renderer *r = &bench->render;
    if (until.tick <= a->time.charged_until.tick) {
        return;
    }
    if (a->state == ACCOUNT_SILENT) {
        a->time.charged_until = until;
        return;
    }
    bench->unreadable += a->state == ACCOUNT_ELUSIVE;
    if (a->state == ACCOUNT_UNVISITED) {
        bench->overflowed++;
        track_switch(r, &a->time, render_marker_stack(r, MARKER_OVERFLOW),
                     labels_of_state(r->win, STATE_AWAITING));
    }
    track_charge(r, &a->time, until);
}

/* Opens the sample that the task's time goes to from here on. */
static void open_sample(task_account *a, workbench *bench, sampled_thread *host,
                        const task_node *task)
{
    renderer *r = &bench->render;
    request_context request;
    request_context_read(bench->snap, task->head.context, &request);
    if (a->state == ACCOUNT_ELUSIVE) {
        render_marker(r, MARKER_UNREADABLE);
    } else {
        if (task->awaits == AWAITS_QUEUED_JOB) {
            render_marker(r, MARKER_EXECUTOR_QUEUE);
        }
        render_task_chain(r, task);
        render_saved_part(r, &host->loop.prefix);
    }
    stack_id stack = render_stack(r);
    track_switch(r, &a->time, stack,
                 labels_of_sample(r->win, &host->labels, STATE_AWAITING, task,
                                  a->state == ACCOUNT_LEAF && task->handles_exception, &request));
}

static sampled_thread *host_of(const task_calendar *calendar, uintptr_t loop)
{
    for (size_t i = 0; i < thread_count(&calendar->hosts); i++) {
        if (threads_in(&calendar->hosts)[i]->loop.address == loop) {
            return threads_in(&calendar->hosts)[i];
        }
    }
    return NULL;
}

void account_charge_visit(task_account *a, workbench *bench, const task_calendar *calendar,
                          const task_node *task)
{
    if (a->state >= ACCOUNT_LEAF) {
        account_hold(a, bench, calendar->current_at);
    }
    sampled_thread *host = host_of(calendar, task->head.loop);
    bool is_whole = task_was_read_whole(task);
    bool is_covered = host != NULL && host->loop.has_covered_tasks &&
                      task->status == TASK_EXECUTING && host->loop.running_task != a->task;
    if (task->status == TASK_GONE && calendar->census_at.tick != bench->now.tick) {
        account_hold(a, bench, calendar_boundary(calendar, bench->now));
    }
    if (task->status == TASK_GONE || host == NULL || is_covered ||
        (is_whole && task->awaits == AWAITS_TASK)) {
        if (a->state == ACCOUNT_ELUSIVE) {
            account_hold(a, bench, a->eluded_at);
        }
        a->state = ACCOUNT_SILENT;
        account_hold(a, bench, bench->now);
    } else if (is_whole) {
        a->state = ACCOUNT_LEAF;
        open_sample(a, bench, host, task);
        track_charge(&bench->render, &a->time, bench->now);
    } else {
        /* Read a tick ago and not running at this one, it has woken only since the tick began. */
        if (a->state >= ACCOUNT_LEAF && a->time.charged_until.tick == bench->previous.tick) {
            account_hold(a, bench, bench->now);
        }
        a->state = ACCOUNT_ELUSIVE; /* the rest of its time waits for a luckier visit */
        a->eluded_at = bench->now;
        open_sample(a, bench, host, task);
    }
}
