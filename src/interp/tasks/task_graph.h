/* task_graph.h: reads a batch of tasks, with their await chains and their ancestors.
 *
 * Each link of a chain can be read only after the one before it, so all tasks advance together, one
 * link per round. A batch then costs about as many system calls as its deepest task alone.
 *
 * Ownership: the graph owns its nodes and frames until the next _reset().
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    64 ancestors per task, and 1,024 tasks per batch with theirs. Tasks that exceed the
 *            batch's frames or its snapshot are marked torn, and may fit in a smaller batch. A
 *            cycle is found if it has up to 32 tasks, none of which awaits more than four.
 */
#pragma once

#include "interp/asyncio/task_links.h"

typedef struct task_graph task_graph;

typedef struct task_node {
    task_ref ref;
    task_status status;
    task_head head;
    short_name name;
    await_chain chain; /* empty for the running task: its frames are its thread's */
    awaited_set awaited;
    bool is_in_cycle; /* it awaits only tasks that await it, so nothing else stands for its time */

    size_t parent_count;
    struct task_node *parent;       /* may form a cycle */
    const task_frame *parent_frame; /* the innermost of the parent's that it stands on */
    uintptr_t group;                /* set if the parent is only the host of this group */
    bool lost_ancestors;            /* the limits above cut off its oldest */

    unsigned unread_parts;
    unsigned ancestor_level;
    bool is_wanted; /* and not only met on the way */
    bool has_sought_parents;
} task_node;

task_graph *task_graph_new(safe_reader *reader, code_cache *codes,
                           queued_test is_queued); /* NULL when out of memory */
void task_graph_free(task_graph *graph);           /* accepts NULL */
void task_graph_reset(task_graph *graph);

/* These return NULL when the batch is full. */
task_node *task_graph_add(task_graph *graph, task_ref task);
task_node *task_graph_add_with_parents(task_graph *graph,
                                       task_ref task); /* even if it is no leaf */
task_node *task_graph_add_running(task_graph *graph, task_ref task, const task_head *head);

/* Finds ancestors for the running task and for leaves. `asyncio` may be NULL, here and below. */
void task_graph_read(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio);

/* A task stays in its group for one more callback after it has ended. If all have, this makes their
 * host a leaf whose wait is over. Repeat it if a read is deferred. */
void task_graph_close_group(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                            task_ref host);

/* If so, some tasks may be torn only for want of room. */
bool task_graph_is_full(const task_graph *graph);

/* A task that awaits others has no sample: theirs stand on its frames. */
static inline bool task_is_leaf(const task_node *task)
{
    return task->awaited.kind != AWAITS_TASK || task->is_in_cycle;
}

/* Only a group's host can run while it is a parent. */
static inline bool task_parent_is_whole(const task_node *task)
{
    return task->parent->status == TASK_SUSPENDED ||
           (task->parent->status == TASK_EXECUTING && task->group != 0);
}

/* Whether every ancestor was read without tearing. */
bool task_ancestors_are_whole(const task_node *task);

static inline bool task_was_read_whole(const task_node *task)
{
    return task->status == TASK_SUSPENDED && task_ancestors_are_whole(task);
}

/* Reads the task again. A task that has finished has dropped the callbacks to its parents. */
bool task_graph_is_unfinished(task_graph *graph, const asyncio_layout *asyncio,
                              const task_node *task);

/* Copies all chains again in one batch, and marks as torn the tasks that have changed. */
void task_graph_confirm(task_graph *graph, const asyncio_layout *asyncio);
