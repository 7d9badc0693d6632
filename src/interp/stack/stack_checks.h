/* stack_checks.h: the signs that a stack was torn while it was copied. For frames.c alone.
 *
 * Hardly any is proof, so they add to the stack's `unconfirmed` frames, and the sampler looks
 * again.
 */
#pragma once

#include "interp/cpython.h"

#include "interp/stack/frames.h"

enum {
    FRAME_COPY_BYTES = FRAME_HEAD_BYTES + WORD_BYTES /* with its first variable */
};

/* A thread's own frames lie side by side in chunks, each of which is copied in one piece. */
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

/* Python's own tracebacks leave out a frame that has not, too. */
static inline bool frame_has_begun(const stack_frame *frame)
{
    return frame->in_generator || frame->at.unit >= (int64_t)frame->at.code->first_traceable;
}

/* For each frame from the leaf, before it is added to the stack, and then once for the root.
 * *next_in_chunk starts at 0. */
void judge_frame(py_stack *stack, const thread_state *thread, const stack_frame *frame,
                 const stack_frame *callee, uintptr_t *next_in_chunk);
void judge_root(py_stack *stack, const thread_state *thread, uintptr_t next_in_chunk);

/* `is_late` says that some frames were not copied with the rest. Sets `is_skewed`. */
void judge_awaits(py_stack *stack, bool is_late);

/* `first` and `echo` are two copies of the newest chunk; either may have failed. Returns how many
 * frames, from the leaf, are not to be believed however often they are seen. */
size_t judge_calls(snapshot *snap, py_stack *stack, const chunk *first, const chunk *echo);
