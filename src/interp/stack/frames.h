/* frames.h: walks a thread's frames in a snapshot, and checks the result for signs of a torn read.
 *
 * Ownership: the caller owns the py_stack, and zeroes the fields before `frames` once. Its
 *            code_info pointers belong to the code cache.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_WALK frames from the leaf, or as many as fit in the snapshot.
 */
#pragma once

#include "interp/known_code.h"
#include "interp/stack/py_stack.h"

/* False if the copy is so torn that not even the frames near the root can be recovered. A call to
 * or from a generator counts as torn until it has been seen a few times. */
bool stack_read(snapshot *snap, code_cache *codes, const thread_state *thread, py_stack *stack);

/* For the calling thread's own stack, which may be half way through a call or a return. */
bool stopped_stack_read(snapshot *snap, code_cache *codes, const thread_state *thread,
                        py_stack *stack);

bool stack_handles_exception(const py_stack *stack, const thread_state *thread);

/* The index of the frame at `address`, or the stack's depth. */
size_t stack_find_frame(const py_stack *stack, uintptr_t address);

/* The index of the innermost frame whose function has this role, or the stack's depth. */
size_t stack_find_role(const py_stack *stack, code_role role);

/* A local variable of any frame, by its index. */
uintptr_t frame_variable(snapshot *snap, uintptr_t frame, size_t number);

/* The first or the second of those that known_code.h names for stack->frames[index]. */
uintptr_t stack_known_variable(snapshot *snap, const py_stack *stack, size_t index, size_t which);
