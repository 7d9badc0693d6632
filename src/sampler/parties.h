/* parties.h: a thread or a suspended task, as one side of a wait. The ticks keep too little of each
 * to tell what it holds, so one is read again when that matters.
 *
 * Ownership: a party only names its thread or task. A reading points into the sampler's reader, and
 *            is valid until that is used again.
 * Threads:   one sampler, between the tasks' tick and the next.
 * Fork:      nothing is kept here.
 */
#pragma once

#include "sampler/task_table.h"

/* A sampler's tables. */
typedef struct sampler_tables {
    thread_table *threads;
    task_table *tasks;
    wait_table *waits;
    tick_state *tick;
} sampler_tables;

typedef struct {
    task_ref task;    /* 0 for a thread */
    uintptr_t thread; /* the address and the id of its state; 0 for a task */
    uint64_t thread_id;
} party;

static inline party party_of_thread(const sampled_thread *t)
{
    return (party){.thread = t->address, .thread_id = t->id};
}

static inline bool party_equal(party a, party b)
{
    return a.task == b.task && a.thread == b.thread && a.thread_id == b.thread_id;
}

/* NULL if it is of the other kind, or has gone. */
sampled_thread *party_thread(const sampler_tables *tables, party who);
sampled_task *party_task(const sampler_tables *tables, party who);

/* How long it has not been seen to move; -1 if it has gone. */
int64_t party_stood_ns(const sampler_tables *tables, party who);

typedef struct {
    sampled_thread *thread; /* itself, or that of a task's loop */
    thread_capture capture; /* only of a thread; but `request` is a task's too */
    const task_node *task;  /* NULL for a thread */
    frame_cursor frames;
    blocking_wait wait;
    text lock_name;
} party_reading;

/* False if it has gone or could not be read, and for a task that is running or has no loop. */
bool party_read(const sampler_tables *tables, party who, party_reading *out);
held_locks party_held_locks(const sampler_tables *tables, const party_reading *reading);

/* Its stack and its labels, but for those of its wait. */
sample party_render(const sampler_tables *tables, const party_reading *reading);
