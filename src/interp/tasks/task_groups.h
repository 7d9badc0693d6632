/* task_groups.h: reads asyncio's and AnyIO's task groups, and Trio's nurseries.
 *
 * A group's host, the task that opened it, may do other things inside its block. It counts as
 * waiting for the group's tasks in three places: in a method of the group, as at the end of the
 * block; on an event or a queue, in a function that has the group in a variable; and on a channel,
 * anywhere below such a function. The last is how Starlette's middleware waits for the route.
 *
 * Ownership: the layouts are never freed, and hold references to their classes.
 * Threads:   learnt with the GIL as each library is imported. After that they are only read.
 * Fork:      they remain valid in the child.
 * Limits:    the first 32 variables of a frame are searched. A result is invalid if a read was
 *            deferred.
 */
#pragma once

#include "interp/tasks/await_chain.h"

/* From the list "groups", of (library's number, class, [members that lead to the tasks], [members
 * that lead to the host]). */
void task_groups_learn(examples *from);

uintptr_t group_host(snapshot *snap, uintptr_t group);

/* A set. In AnyIO before 4.2 it holds the host too, until the end of the block. */
uintptr_t group_tasks(snapshot *snap, uintptr_t group);

typedef struct {
    uintptr_t group;         /* 0 if the task waits for none */
    const task_frame *frame; /* the outermost one that only waits; its callees add nothing */
} group_wait;

group_wait group_awaited_by(snapshot *snap, uintptr_t task, const await_chain *chain);

/* The outermost frame that has the group in a variable, or else the task's first. */
const task_frame *group_frame_in(snapshot *snap, uintptr_t group, const await_chain *chain);
