/* worker_root.h: where the stack of a process pool's forked worker begins.
 *
 * Such a worker never returns from the call that forked it. The frames beneath that call, and the
 * task that they belong to, are those of whoever happened to make the pool grow.
 *
 * Ownership: one per process.
 * Threads:   set before the process has a second thread, and then read by anyone.
 * Fork:      still true in the child, or else no stack has that frame.
 */
#pragma once

#include "interp/current_thread.h"
#include "interp/stack/py_stack.h"

/* `frame` runs `code`, and is the outermost that the worker keeps. Needs the GIL. */
void worker_root_set(uintptr_t frame, uintptr_t code);

/* Drops the inherited frames, if the stack has any. */
void worker_root_trim(py_stack *stack);

/* As current_task_find(), but never the inherited task. With no task, `out` still serves
 * current_task_frames(), which then gives the thread's own frames. */
bool submitting_task_find(current_task *out);
