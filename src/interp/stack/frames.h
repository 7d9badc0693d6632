/* frames.h: walks a thread's frames in a snapshot, and checks the result for signs of a torn read.
 *
 * Ownership: the caller owns the py_stack, and zeroes the fields before `frames` once. Its
 *            code_info pointers belong to the code cache.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_WALK frames from the leaf, or as many as fit in the snapshot.
 */
#pragma once

#include "interp/stack/call_history.h"
#include "interp/stack/code_cache.h"
#include "interp/threads.h"

enum {
    MAX_WALK = 32768,
};

typedef struct {
    uintptr_t address;
    code_position at;
    const void *copy; /* includes the first variable; valid until the snapshot is reset */
    bool in_generator;
    bool called_from_c;
} stack_frame;

typedef struct {
    size_t depth;
    bool reaches_root;
    bool has_torn_leaf; /* the innermost frames were torn, and have been dropped */
    bool is_skewed;     /* its parts were copied too far apart in time to be trusted */
    bool was_skewed;    /* the previous read was skewed, so record this one's awaits */
    /* How many frames, from the leaf, failed a check that torn reads fail far more often than real
     * stacks do. The other frames can be trusted. */
    size_t unconfirmed;
    call_history calls;           /* kept from one read to the next */
    stack_frame frames[MAX_WALK]; /* leaf first */
} py_stack;

/* False if the copy is so torn that not even the frames near the root can be recovered. A call to
 * or from a generator counts as torn until it has been seen a few times. */
bool stack_read(snapshot *snap, code_cache *codes, const thread_state *thread, py_stack *stack);

bool stack_handles_exception(const py_stack *stack, const thread_state *thread);

/* The index of the frame at `address`, or the stack's depth. */
size_t stack_find_frame(const py_stack *stack, uintptr_t address);

/* The index of the innermost frame that runs `code`, or the stack's depth. */
size_t stack_find_code(const py_stack *stack, uintptr_t code);

/* A local variable, by its index in co_varnames, of any frame or of stack->frames[index]. */
uintptr_t frame_variable(snapshot *snap, uintptr_t frame, size_t number);
uintptr_t stack_variable(snapshot *snap, const py_stack *stack, size_t index, size_t number);
