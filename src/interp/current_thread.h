/* current_thread.h: the calling thread's id, task and frames. Needs the GIL; nothing raises. */
#pragma once

#include "interp/objects.h"
#include "interp/task_head.h"

enum {
    MAX_HOOK_WALK = 1024
};

uint64_t current_thread_id(void); /* as thread_state.id */
uintptr_t current_thread_address(void);

/* The address of the innermost Python frame. */
uintptr_t current_frame_address(void);

/* Lets this thread recurse `calls` deeper, until it is called again with -`calls`. */
void current_thread_extend_recursion(int calls);

typedef struct {
    uintptr_t address;
    uintptr_t root_frame;
    short_name name;
} current_task;

/* False unless a task of asyncio's or Trio's is running. */
bool current_task_find(current_task *out);

/* The running task, or else the running greenlet if a library with hubs is in use; or 0. */
task_ref current_task_ref(void);

/* A position in a code object. It holds no reference to that object. */
typedef struct {
    uintptr_t code;
    uintptr_t globals;
    uint32_t stamp;
    int32_t unit;
} frame_position;

/* Writes the innermost `max` frames of the running task, leaf first, without the event loop's.
 * Returns how many frames the task has, counting no further than MAX_HOOK_WALK. */
size_t current_task_frames(const current_task *task, frame_position *frames, size_t max);

/* Whether `address` is the innermost frame, or one of its nearest `max_steps` callers. */
bool current_stack_has_frame(uintptr_t address, size_t max_steps);
