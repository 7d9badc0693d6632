/* tasks.h: reads asyncio's futures and tasks, and which task a thread is running.
 *
 * As in objects.h, 0 or false means absent, implausible or deferred.
 */
#pragma once

#include "interp/asyncio/asyncio_layout.h"
#include "interp/objects.h"
#include "interp/task_head.h"
#include "interp/threads.h"

bool future_read(snapshot *snap, const asyncio_layout *asyncio, uintptr_t address, task_head *out);

/* The same for a future of the class in C, from a copy of `task_bytes` or `future_bytes` bytes. */
task_head future_of_copy(const asyncio_layout *asyncio, const void *copy, uintptr_t address,
                         bool is_task);

/* Whether the loop has the next step of this suspended task in its queue. */
bool task_is_scheduled(snapshot *snap, const asyncio_layout *asyncio, const task_head *task);

uintptr_t coroutine_frame(uintptr_t coroutine);

/* Whether the task's outermost coroutine is a compiled (Cython) one, which has no frame. */
bool task_is_compiled(snapshot *snap, const task_head *task);

uintptr_t thread_running_loop(snapshot *snap, const asyncio_layout *asyncio,
                              const thread_state *thread);
uintptr_t thread_running_task(snapshot *snap, const asyncio_layout *asyncio,
                              const thread_state *thread, uintptr_t loop);

/* From 3.14 each thread keeps the tasks that it created in a ring: a circular linked list. This is
 * the address of its head, or 0 if it is empty. */
uintptr_t thread_task_ring(const asyncio_layout *asyncio, const thread_state *thread);
