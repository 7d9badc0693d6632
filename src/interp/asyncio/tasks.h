/* tasks.h: reads asyncio's futures and tasks, and which task a thread is running.
 *
 * As in objects.h, 0 or false means absent, implausible or deferred.
 */
#pragma once

#include "interp/asyncio/asyncio_layout.h"
#include "interp/objects.h"
#include "interp/threads.h"

typedef struct {
    uintptr_t address;
    uintptr_t type;
    uintptr_t loop;
    uintptr_t first_callback;
    uintptr_t more_callbacks; /* a list of (callback, context) */
    bool is_pending;
    bool is_task; /* the fields below are a task's */
    uintptr_t waiter;
    uintptr_t coroutine;
    uintptr_t name;
    uintptr_t context;
} future_head;

bool future_read(snapshot *snap, const asyncio_layout *asyncio, uintptr_t address,
                 future_head *out);
bool task_name_read(snapshot *snap, const future_head *task, short_name *out);

/* The address of the frame of the task's outermost coroutine. A compiled (Cython) one has none. */
uintptr_t task_root_frame(const future_head *task);
bool task_is_compiled(snapshot *snap, const future_head *task);

uintptr_t thread_running_loop(snapshot *snap, const asyncio_layout *asyncio,
                              const thread_state *thread);
uintptr_t thread_running_task(snapshot *snap, const asyncio_layout *asyncio,
                              const thread_state *thread, uintptr_t loop);

/* From 3.14 each thread keeps the tasks that it created in a ring: a circular linked list. */
typedef struct {
    uintptr_t head; /* 0 when the list is empty */
    uintptr_t newest;
} task_ring;

task_ring thread_task_ring(const asyncio_layout *asyncio, const thread_state *thread);
