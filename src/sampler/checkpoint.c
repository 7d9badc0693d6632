#include "sampler/checkpoint.h"

static void add_copy(open_sample open, tick_state *tick, moment until)
{
    for (size_t i = 0; open.held != NULL && i < BUFFER_COUNT(*open.held, sample); i++) {
        window_add(tick->win, GROUP_TIME, &BUFFER_ITEMS(*open.held, sample)[i]);
    }
    open.held = NULL;
    open_sample_charge(&open, tick, until);
    open_sample_flush(&open, tick->win);
}

void checkpoint_open_samples(const thread_table *threads, const task_table *tasks, tick_state tick)
{
    for (size_t i = 0; i < threads->by_address.count; i++) {
        const sampled_thread *t = nth_thread(threads, i);
        if (t->has_begun) {
            add_copy(t->open, &tick, tick.now);
        }
    }
    task_table_checkpoint(tasks, &tick);
}
