/* task_graph.h: reads a batch of tasks, with their await chains and their ancestors.
 *
 * Each link of a chain can be read only after the one before it, so all tasks advance together, one
 * link per round. A batch then costs about as many system calls as its deepest task alone.
 *
 * Ownership: the graph owns its nodes and frames until the next _reset().
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    1,024 frames and 64 ancestors per task; 512 tasks per batch. Tasks that exceed the
 *            batch's 8,192 frames or its snapshot are marked torn, and may fit in a smaller batch.
 */
#pragma once

#include "interp/asyncio/task_links.h"
#include "interp/stack/code_cache.h"

typedef struct task_graph task_graph;

typedef enum {
    TASK_UNREAD,
    TASK_SUSPENDED,
    TASK_EXECUTING,
    TASK_GONE, /* finished, freed, or never a task that we can read */
    TASK_TORN,
} task_status;

typedef struct task_frame {
    code_position at;
    const struct task_frame *caller;
    uintptr_t generator;
    uint64_t fingerprint;
} task_frame;

typedef struct task_node {
    task_status status;
    future_head head;
    short_name name;
    const task_frame *innermost; /* none for the running task: its frames are its thread's */
    bool handles_exception;
    awaited_kind awaits;
    bool lost_frames;    /* the limits above cut off its innermost frames */
    bool lost_ancestors; /* they cut off its oldest ancestors */
    size_t parent_count;
    struct task_node *parent; /* may form a cycle */

    unsigned unread_parts;
    unsigned ancestor_level;
    size_t depth;
    uintptr_t next_link;
} task_node;

task_graph *task_graph_new(safe_reader *reader, code_cache *codes,
                           queued_test is_queued); /* NULL when out of memory */
void task_graph_free(task_graph *graph);           /* accepts NULL */
void task_graph_reset(task_graph *graph);

/* Both return NULL when the batch is full. */
task_node *task_graph_add(task_graph *graph, uintptr_t task);
task_node *task_graph_add_running(task_graph *graph, const future_head *task);

/* Finds ancestors for the running task and for leaves: tasks that await no other task. */
void task_graph_read(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio);

/* Whether every ancestor was suspended, and was read without tearing. */
bool task_ancestors_are_suspended(const task_node *task);

static inline bool task_was_read_whole(const task_node *task)
{
    return task->status == TASK_SUSPENDED && task_ancestors_are_suspended(task);
}

/* Reads the task again. A task that has finished has dropped the callbacks to its parents. */
bool task_graph_is_unfinished(task_graph *graph, const asyncio_layout *asyncio,
                              const task_node *task);

/* Copies all chains again in one batch, and marks as torn the tasks that have changed. */
void task_graph_confirm(task_graph *graph, const asyncio_layout *asyncio);
