#include "sampler/checkpoint.h"

static void draft_track(renderer *r, track time, moment until)
{
    for (size_t at = 0; time.held != NULL && at < time.held->size; at += sizeof(sample)) {
        window_add(r->win, GROUP_TIME, (const sample *)(const void *)(time.held->bytes + at));
    }
    time.held = NULL;
    track_charge(r, &time, until);
    track_flush(r, &time);
}

void draft_open_samples(const thread_table *threads, const task_table *tasks, workbench *bench)
{
    renderer *r = &bench->render;
    uint64_t samples = r->samples;
    thread_table_add_foreign_cpu(threads, r);
    for (size_t i = 0; i < threads->by_address.count; i++) {
        const sampled_thread *t = nth_thread(threads, i);
        if (t->has_begun) {
            draft_track(r, t->time, bench->now);
        }
    }
    for (size_t i = 0; i < account_count(tasks); i++) {
        const task_account *a = accounts_of(tasks)[i];
        draft_track(r, a->time, a->state == ACCOUNT_LEAF ? bench->now : a->time.charged_until);
    }
    r->samples = samples;
}
