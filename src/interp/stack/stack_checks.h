/* stack_checks.h: checks for signs that a stack was torn while it was copied. Private to interp/.
 *
 * Few of the signs are proof, so most checks only raise `unconfirmed`, and the sampler reads again.
 */
#pragma once

#include "interp/cpython.h"

#include "interp/stack/py_stack.h"

enum {
    FRAME_COPY_BYTES = FRAME_HEAD_BYTES + WORD_BYTES, /* with its first variable */
    /* A frame outside the chunks may be a generator's, whose state lies just before it. */
    BEFORE_FRAME_BYTES = GENERATOR_FRAME_OFFSET - offsetof(PyGenObject, gi_exc_state),
};

/* Frames other than generators' are contiguous in chunks (_PyStackChunk), each copied at once. */
typedef struct {
    uintptr_t start;
    size_t size;
    const char *copy;
} chunk;

static inline const py_frame *frame_in(const chunk *c, uintptr_t address)
{
    bool inside = c->copy != NULL && address % WORD_BYTES == 0 && address - c->start < c->size &&
                  address - c->start + FRAME_COPY_BYTES <= c->size;
    return inside ? (const py_frame *)(c->copy + (address - c->start)) : NULL;
}

static inline stack_frame stack_frame_of(uintptr_t address, const py_frame *copy)
{
    return (stack_frame){.address = address,
                         .copy = copy,
                         .in_generator = copy->owner == FRAME_OWNED_BY_GENERATOR,
                         .called_from_c = frame_has_entry_flag(copy)};
}

/* We skip frames that have not started, as Python's tracebacks do. */
static inline bool frame_has_started(const stack_frame *frame)
{
    return frame->in_generator || frame->at.unit >= (int64_t)frame->at.code->first_traceable;
}

/* Whether the frame at `address` is in the thread's newest chunk, and is not the first there. That
 * is never so of a real root. */
static inline bool has_frame_below(uintptr_t address, const thread_state *thread)
{
    return address > thread->chunk + sizeof(_PyStackChunk) && address < thread->chunk_limit;
}

/* From 3.13, the caller of __init__ can be a shim frame that by design never starts. */
static inline bool is_constructor_shim(const code_info *code)
{
    return code->first_traceable + 2 >= code->units;
}

/* Call check_frame() for each frame from the leaf, before adding it to the stack, and then
 * check_root() once. *next_in_chunk starts at 0. */
void check_frame(py_stack *stack, const thread_state *thread, const stack_frame *frame,
                 const stack_frame *callee, uintptr_t *next_in_chunk);
void check_root(py_stack *stack, const thread_state *thread, uintptr_t next_in_chunk);

/* `is_late` says that some frames were not copied with the rest. Sets `is_skewed`. */
void check_awaits(py_stack *stack, bool is_late);

/* `first` and `second` are two copies of the newest chunk; either may have failed. Returns how many
 * frames, from the leaf, must be dropped even if later reads show them too. */
size_t check_calls(snapshot *snap, py_stack *stack, const chunk *first, const chunk *second);
