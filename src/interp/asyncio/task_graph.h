/* task_graph.h: reads a batch of tasks, with their await chains and their ancestors.
 *
 * Each step down a chain needs the step before it, so all the tasks take their steps together: a
 * batch costs about as many system calls as its deepest task alone.
 *
 * Ownership: the graph owns its nodes and frames until the next _reset().
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    1,024 frames and 64 ancestors a task; 512 tasks a batch. Tasks that do not fit in a
 *            batch's 8,192 frames, or in its snapshot, are torn, and may fit in a smaller one.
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
    bool lost_frames;    /* on the leaf side, to the limits above */
    bool lost_ancestors; /* likewise */
    size_t parent_count;
    struct task_node *parent; /* may lead round in a circle */

    unsigned unread_parts;
    unsigned generation;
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

/* Whether every ancestor was read whole. */
bool task_ancestors_are_suspended(const task_node *task);

static inline bool task_was_read_whole(const task_node *task)
{
    return task->status == TASK_SUSPENDED && task_ancestors_are_suspended(task);
}

/* Reads the task again. One that has finished has let go of the callbacks that lead to its parents.
 */
bool task_graph_is_unfinished(task_graph *graph, const asyncio_layout *asyncio,
                              const task_node *task);

/* Copies every chain again, each at one instant, and marks as torn the tasks that have moved. */
void task_graph_confirm(task_graph *graph, const asyncio_layout *asyncio);
