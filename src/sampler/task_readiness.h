/* task_readiness.h: tells whether a request's task could run now, if its loop were free.
 *
 * None of a task's own bytes change when that happens. So a read also finds its trigger: the future
 * or the deadline that it still waits for. A probe checks only that.
 *
 * Ownership: the task reader owns it. All zeros is a new one.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    only the newest `most_handles` callbacks of a loop are searched for one that will
 *            complete a future. Data on a socket counts only once the loop has handed it over.
 */
#pragma once

#include "interp/asyncio/loop_handles.h"
#include "sampler/task_loops.h"

enum {
    MOST_HANDLES = 512
};

/* An address or a time on the monotonic clock, with a kind in its low bits; or 0. */
typedef uint64_t task_trigger;

typedef struct {
    bool is_ready;
    task_trigger trigger; /* 0 if it is ready, or if only a step of its own would tell */
} readiness;

typedef struct {
    size_t most_handles; /* set for each visit; at most MOST_HANDLES */
    bool may_change;     /* at this tick: there are requests, and some loop is busy */

    int64_t now_ns;
    const task_loops *loops;
    size_t searched; /* the `most_handles` of this tick's search, or 0 */
    addr_map handles_by_subject;
    snapshot *snap; /* NULL until the first search */
    read_plan queues_plan;
    compiled_handles compiled;
} readiness_reader;

void readiness_begin_tick(readiness_reader *r, const task_loops *loops, const tick_state *tick);

/* For a task that has been read whole. Invalid if a read was deferred in `reader->snap`. */
readiness readiness_read(readiness_reader *r, stack_reader *reader, const task_node *task);

/* For a probe. If the second is true, the task must be read to be sure. */
void trigger_want(snapshot *snap, task_trigger trigger);
bool trigger_may_have_fired(readiness_reader *r, stack_reader *reader, task_trigger trigger);

void readiness_free(readiness_reader *r);
