/* task_table.h: samples the suspended tasks and greenlets, with a bounded amount of work for each
 * tick.
 *
 * Tasks that are new or have moved lately are active, and are all visited together: at every tick
 * if they are few, and otherwise as often as their budget allows. The rest are idle, and have a
 * budget of their own, so they cannot crowd out the active ones. Their pages are visited in turn.
 * The tasks of a few slow requests are a third set: see task_slow.h. While no loop takes a step,
 * nothing is read twice, unless a request's task has become ready.
 *
 * Ownership: the table owns its tasks. All zeros is an empty table.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_TASKS. One task's time under <overflow> stands for any more.
 */
#pragma once

#include "interp/births.h"
#include "interp/tasks/task_list.h"
#include "sampler/task_slow.h"

typedef struct {
    task_visitor visitor;
    task_pace pace;
    task_sets sets;
    slow_tasks slow;

    buffer old_greenlets; /* the owner lists them before the first tick */
    births_reader births;
    uint64_t listed_sources; /* a hash; 0 if tasks may have been missed */
    uint64_t outside_version;
    moment full_since; /* all zeros unless a task has been refused in this window */
} task_table;

/* `waits` may be NULL. `is_thorough` as in sampler_config. */
void task_table_start(task_table *table, const tick_state *tick, stack_reader *reader,
                      renderer *renderer, wait_table *waits, bool is_thorough);

/* Call after the threads' tick, with its result. `closing` puts all time so far into the window. */
void task_table_tick(task_table *table, tick_state *tick, const thread_table *threads,
                     bool may_have_changed, bool closing);

/* False while some tasks that are older than the sampler may be missing. */
static inline bool task_table_has_listed(const task_table *table)
{
    return table->listed_sources != 0 || table->visitor.reader.loops.threads.size == 0;
}

/* Has a task read at its next visit, as if it had moved. */
void task_table_read_soon(task_table *table, const tick_state *tick, task_ref task);

/* Call after a tick that was `closing`, so that tasks need not be read again for the next window.
 */
void task_table_move(task_table *table, const window *from, window *to);

/* Adds the time that is known so far to `tick->win`, a copy of the open window. */
void task_table_checkpoint(const task_table *table, tick_state *tick);

void task_table_free(task_table *table);
