#include "sampler/parties.h"

sampled_thread *party_thread(const sampler_tables *tables, party who)
{
    sampled_thread *t =
        who.thread != 0 ? addr_map_get(&tables->threads->by_address, who.thread) : NULL;
    return t != NULL && t->id == who.thread_id ? t : NULL;
}

sampled_task *party_task(const sampler_tables *tables, party who)
{
    return who.task != 0 ? task_sets_find(&tables->tasks->sets, who.task).task : NULL;
}

int64_t party_stood_ns(const sampler_tables *tables, party who)
{
    const sampled_thread *thread = party_thread(tables, who);
    const sampled_task *task = party_task(tables, who);
    return thread != NULL ? tables->tick->now.ns - thread->waiting.stood_since_ns
           : task != NULL ? sampled_task_stood_ns(task, tables->tick)
                          : -1;
}

static bool read_thread(const sampler_tables *tables, sampled_thread *t, party_reading *out)
{
    stack_reader *reader = tables->threads->shared.reader;
    capture_hints hints = t->hints; /* the ticks must find the loop's steps as they left them */
    capture_result result = capture_thread(reader, t->address, t->id, &hints, &out->capture);
    t->hints.plan = hints.plan;
    const thread_capture *capture = &out->capture;
    if (result != CAPTURE_DONE || capture->stack == NULL) {
        return false;
    }
    out->thread = t;
    out->frames = frames_of_thread(capture->stack);
    if (!thread_runs_python(&capture->thread, &capture->gil)) {
        out->wait = wait_of_thread(&tables->waits->reader, reader->snap, &capture->thread,
                                   capture->stack, &out->lock_name);
    }
    return true;
}

static bool read_task(const sampler_tables *tables, task_ref ref, party_reading *out)
{
    task_reader *tasks = &tables->tasks->visitor.reader;
    const task_node *task = task_read_with_parents(tasks, ref);
    const task_loop *loop = task_loops_get(&tasks->loops, task->head.loop);
    if (!task_was_read_whole(task) || loop == NULL) {
        return false;
    }
    out->thread = loop->thread;
    out->task = task;
    out->frames = frames_of_task(task->chain.innermost);
    request_context_read(tasks->reader->snap, task->head.context, &out->capture.request);
    out->wait =
        wait_of_task(&tables->waits->reader, tasks->reader->snap, &task->chain, &out->lock_name);
    return true;
}

bool party_read(const sampler_tables *tables, party who, party_reading *out)
{
    const snapshot *snap = tables->threads->shared.reader->snap;
    uint64_t failures = snapshot_failures(snap);
    sampled_thread *t = party_thread(tables, who);
    out->task = NULL;
    out->wait = (blocking_wait){0};
    bool is_read = who.task != 0 ? read_task(tables, who.task, out)
                                 : t != NULL && t->has_begun && read_thread(tables, t, out);
    return is_read && snapshot_failures(snap) == failures;
}

held_locks party_held_locks(const sampler_tables *tables, const party_reading *reading)
{
    stack_reader *reader = tables->threads->shared.reader;
    return held_locks_read(&tables->waits->reader, reader->snap, reader->codes, reading->frames,
                           &reading->wait);
}

sample party_render(const sampler_tables *tables, const party_reading *reading)
{
    renderer *r = tables->threads->shared.renderer;
    const thread_capture *capture = &reading->capture;
    sampled_thread *t = reading->thread;
    if (reading->task != NULL) {
        return (sample){
            .stack =
                render_suspended_task(r, reading->task, capture->request.caller, &t->loop.prefix),
            .labels = labels_of_sample(r->win, &t->labels, STATE_AWAITING, reading->task,
                                       reading->task->chain.handles_exception, &capture->request)};
    }
    thread_labels labels = t->labels; /* it may be in another job by now */
    labels_set_origin(&labels, capture->origin);
    return (sample){.stack = render_thread(r, capture, NULL),
                    .labels = labels_of_sample(r->win, &labels, t->activity.state, capture->task,
                                               capture->handles_exception, &capture->request)};
}
