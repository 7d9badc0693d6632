/* frames.h: walks a thread's frames in a snapshot, and judges whether that stack can have existed.
 *
 * Ownership: the caller owns the py_stack, at first all zeros up to `frames`. Its code_info
 *            pointers belong to the code cache.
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
    const void *copy; /* up to its first variable; lasts as long as the snapshot's copies */
    bool in_generator;
    bool called_from_c;
} stack_frame;

typedef struct {
    size_t depth;
    bool reaches_root;
    bool is_cut;      /* its innermost frames were torn, and are left out */
    bool is_skewed;   /* its parts were copied too far apart to be believed */
    bool is_learning; /* the last one was, so this one's are worth remembering */
    /* How many frames, from the leaf, stand on something that is far more often a torn read than
     * the truth. The others are sound. */
    size_t unconfirmed;
    call_history calls;           /* kept from one read to the next */
    stack_frame frames[MAX_WALK]; /* leaf first */
} py_stack;

/* False if the copy is so torn that not even the frames near its root can be told. A call to or
 * from a generator counts as torn until it has been seen a few times. */
bool stack_read(snapshot *snap, code_cache *codes, const thread_state *thread, py_stack *stack);

bool stack_handles_exception(const py_stack *stack, const thread_state *thread);

/* The index of the frame at `address`, or the stack's depth. */
size_t stack_find_frame(const py_stack *stack, uintptr_t address);

/* The index of the innermost frame that runs `code`, or the stack's depth. */
size_t stack_find_code(const py_stack *stack, uintptr_t code);

/* A local variable, by its number in co_varnames: of any frame, or of the stack's at `index`. */
uintptr_t frame_variable(snapshot *snap, uintptr_t frame, size_t number);
uintptr_t stack_variable(snapshot *snap, const py_stack *stack, size_t index, size_t number);
