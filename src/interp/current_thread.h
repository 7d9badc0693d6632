/* current_thread.h: what a hook asks about its own thread. With the GIL; none of these raises. */
#pragma once

#include "interp/objects.h"

struct _object; /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): PyObject */

enum {
    MAX_HOOK_WALK = 1024
};

uint64_t current_thread_id(void); /* as thread_state.id */

/* The address of the innermost Python frame. */
uintptr_t current_frame_address(void);

/* The running task's address, or 0. */
uintptr_t current_task_address(short_name *name);

/* A place in a code object, which it does not keep alive. */
typedef struct {
    uintptr_t code;
    uintptr_t globals;
    uint32_t stamp;
    int32_t unit;
} frame_position;

/* Writes the innermost `most` of the running task's own frames, leaf first. Returns how many the
 * task has, counting no further than MAX_HOOK_WALK. */
size_t current_task_frames(uintptr_t task, frame_position *frames, size_t most);

bool current_stack_has_frame(uintptr_t frame);

/* False, with no exception, unless the int `number` is from 0 to 2**128 - 1. */
bool int_to_128_bits(struct _object *number, uint64_t *high, uint64_t *low);

/* Writes a str as string_value() would, and returns its size. */
size_t string_to_utf8(struct _object *string, char *out, size_t capacity);
