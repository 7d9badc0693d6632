/* loop_handles.h: reads the callbacks that an event loop has yet to run, and the timer of a sleep.
 *
 * As in objects.h, 0 means absent, implausible or deferred.
 */
#pragma once

#include "interp/asyncio/asyncio_layout.h"
#include "interp/tasks/await_chain.h"

/* The layout of uvloop's handles. It is learnt from the application's own, as only a loop can make
 * one, and a loop of ours would take descriptors. Starts as all zeros. */
typedef struct {
    uintptr_t handle_type;
    size_t callback; /* its arguments come next */
    uintptr_t timer_type;
    size_t when;
} compiled_handles;

/* The deque of handles, if the loop is one of asyncio's own. */
uintptr_t loop_ready_queue(snapshot *snap, const asyncio_layout *asyncio, uintptr_t loop);

/* A callback that completes a future is either its method, or has it as the first argument. */
typedef struct {
    uintptr_t self, first_argument;
} handle_subjects;

handle_subjects handle_read(snapshot *snap, const asyncio_layout *asyncio,
                            compiled_handles *compiled, uintptr_t handle);

/* If this is a frame of asyncio.sleep(), when its timer is due, on the monotonic clock. */
int64_t sleep_deadline_ns(snapshot *snap, const asyncio_layout *asyncio, compiled_handles *compiled,
                          const task_frame *innermost);
