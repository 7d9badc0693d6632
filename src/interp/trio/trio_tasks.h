/* trio_tasks.h: reads Trio's tasks, and which of them a thread is running. As in objects.h, 0 or
 * false means absent, implausible or deferred.
 *
 * Ownership: the layout is never freed. It holds references to what it lists.
 * Threads:   learnt with the GIL when Trio is imported. After that it is only read.
 * Fork:      remains valid in the child.
 * Limits:    guest mode, where another loop drives Trio, is not recognised.
 */
#pragma once

#include "interp/examples.h"
#include "interp/stack/py_stack.h"
#include "interp/task_head.h"

typedef struct {
    uintptr_t task_type;
    size_t task_bytes;
    size_t runner, coroutine, name, context, nursery, steps, abort; /* a task's slots */
    object_member runner_tasks;
    struct _object *run_context;    /* a threading.local */
    struct _object *task_attribute; /* under which it has the running task */
} trio_layout;

extern _Atomic(const trio_layout *) learnt_trio; /* NULL until it has been learnt */

/* These need the GIL. The second is for once the layout is learnt, with no exception set. */
void trio_layout_learn(examples *from);
task_ref trio_current_task(void);

bool trio_task_read(snapshot *snap, uintptr_t address, task_head *out);

/* The same, from a copy of `task_bytes` bytes. */
bool trio_task_of_copy(const void *copy, uintptr_t address, task_head *out);
uint64_t trio_task_fingerprint(const void *copy);
bool trio_task_is_scheduled(const task_head *task); /* for one that is suspended */

typedef struct {
    uintptr_t runner; /* 0 if the thread is not in trio.run() */
    size_t base;      /* how many frames, from the root, are below that call */
    uintptr_t task;   /* it may be between two steps */
    uint64_t steps;   /* that the task has finished */
} running_trio;

running_trio trio_find_in_stack(snapshot *snap, const py_stack *stack);
