#include "sampler/thread_cpu.h"

#include "base/clamp.h"
#include "profile/window_import.h"

account_id thread_cpu_account(sampled_thread *t, window *win, threads_shared *shared, job_group job)
{
    if (job.kind != 0) {
        return account_of_job(&shared->accounts, job);
    }
    if (t->account == ACCOUNT_NONE) {
        t->account = account_of_thread(&shared->accounts, t->id);
        sampled_thread_describe_account(t, win, shared);
    }
    return t->account;
}

void thread_cpu_charge(sampled_thread *t, window *win, threads_shared *shared, int64_t gained_ns)
{
    if (gained_ns > 0) {
        shared->charged_cpu_ns += gained_ns;
        account_add(&shared->accounts, thread_cpu_account(t, win, shared, (job_group){0}),
                    gained_ns);
    }
}

static void describe_job(sampled_thread *t, window *win, threads_shared *shared, account_id account,
                         const running_job *job)
{
    snapshot *snap = shared->reader->snap;
    snapshot_reset(snap, false);
    const origin *from = job->origin != 0 ? origin_copy(snap, job->origin, job->origin_hash) : NULL;
    request_context request;
    request_handle_read(snap, &job->request, &request);
    thread_labels worker = {.by_state[STATE_UNKNOWN] =
                                t != NULL && t->has_begun
                                    ? labels_of_thread(win, &t->labels, STATE_UNKNOWN)
                                    : labels_of_state(win, STATE_UNKNOWN)};
    labels_set_origin(&worker, from);
    labels_id labels = labels_of_sample(win, &worker, STATE_UNKNOWN, NULL, false, &request);
    account_set_labels(&shared->accounts, account, labels);
    if (from != NULL) {
        account_set_stack_of_kind(&shared->accounts, account,
                                  render_unsampled_job(shared->renderer, from));
    }
}

void thread_cpu_charge_ended_job(sampled_thread *t, const tick_state *tick, threads_shared *shared,
                                 const ended_job *ended)
{
    int64_t from_ns = ended->job.cpu_at_start_ns;
    if (t != NULL) {
        from_ns = from_ns > t->jobs_charged_until_ns ? from_ns : t->jobs_charged_until_ns;
    }
    int64_t cpu_ns = ended->cpu_at_end_ns - from_ns;
    if (cpu_ns <= 0) {
        return;
    }
    cpu_accounts *accounts = &shared->accounts;
    account_id account = account_of_job(accounts, ended->job.group);
    account_add(accounts, account, cpu_ns);
    account_add(accounts, account_of_thread(accounts, ended->thread_id), -cpu_ns);
    if (account_claim_description(accounts, account, tick->period_ns)) {
        describe_job(t, tick->win, shared, account, &ended->job);
    }
    if (t != NULL) {
        t->jobs_charged_until_ns = ended->cpu_at_end_ns;
    }
}

void thread_cpu_charge_running_job(sampled_thread *t, const tick_state *tick,
                                   threads_shared *shared)
{
    job_list jobs;
    running_jobs_read(t->id, &jobs);
    ended_job so_far = {timed_job_of(&jobs), t->address, t->id, t->cpu_ns};
    if (t->has_begun && so_far.job.group.kind != 0) {
        thread_cpu_charge_ended_job(t, tick, shared, &so_far);
    }
}

void thread_cpu_take_event(sampled_thread *t, const tick_state *tick, threads_shared *shared,
                           const event *drained, const window *source)
{
    const interruption *at = &drained->cpu;
    window *win = tick->win;
    labels_id first =
        labels_of_thread(win, &t->labels, at->runs_python ? STATE_RUNNING : STATE_NATIVE);
    /* An event from before a freeze would come out too early. */
    int64_t at_ns = clamp(at->at_ns - tick->frozen_ns, tick->previous.ns, tick->now.ns);
    self_sample taken = {
        .row = {.stack = drained->stack,
                .labels = window_import_labels_onto(win, source, drained->labels, first),
                .values = {[VALUE_CPU_TIME] = (int64_t)drained->weight, [VALUE_CPU_SAMPLES] = 1},
                .end_unix_ns = at_ns + tick->unix_offset_ns,
                .account = thread_cpu_account(t, win, shared, at->job)},
        .context_switches = at->context_switches,
    };
    buffer_append(&t->unrecorded, &taken, sizeof taken);
    thread_timer_note_signal(&t->timer, (int64_t)drained->weight);
    if (at->runs_python) {
        t->latest = taken;
    }
}
