#include "interp/cpython.h"

#include "interp/stack/stack_checks.h"

enum {
    MAX_GENERATORS_CHECKED = 4, /* from the leaf */
    BYTES_BELOW_CALLER = 128,
};

static void mark_unconfirmed(py_stack *stack, size_t from_leaf)
{
    stack->unconfirmed = from_leaf > stack->unconfirmed ? from_leaf : stack->unconfirmed;
}

/* False if the second copy of the chunk has a different code object at this frame's address. */
static bool has_same_code(const chunk *second, const stack_frame *frame)
{
    const py_frame *again = frame_in(second, frame->address);
    return again == NULL || frame_code(again) == frame_code(frame->copy);
}

/* How many frames from the leaf were being replaced while we copied. It adds a margin, because a
 * frame may have been replaced and then restored between the two copies. */
static size_t changing_depth(const py_stack *stack, const chunk *second)
{
    size_t depth = stack->depth;
    while (depth > 0 && has_same_code(second, &stack->frames[depth - 1])) {
        depth--;
    }
    return depth > 0 ? depth + 2 : 0;
}

/* Whether the two copies agree byte for byte, variables included, below the innermost frame. */
static bool callers_are_unchanged(const py_stack *stack, const chunk *first, const chunk *second)
{
    for (size_t i = 0; i < stack->depth; i++) {
        const stack_frame *frame = &stack->frames[i];
        if (!frame->in_generator && frame_in(second, frame->address) != NULL) {
            /* If the first copy of the chunk failed, this frame was copied separately. */
            return frame_in(first, frame->address) != NULL && has_same_code(second, frame) &&
                   memcmp((const char *)first->copy + (second->start - first->start), second->copy,
                          frame->address - second->start) == 0;
        }
    }
    return true;
}

/* `size` bytes at `address`. The copy starts `padding` bytes earlier, so that no two ranges start
 * at the same address: the snapshot would return the same copy for both. */
typedef struct {
    uintptr_t address;
    size_t size;
    size_t padding;
} range;

/* A generator is copied so long after the chunk that a false call to or from it can be frequent. So
 * such calls are recorded only from back-to-back copies of the caller, the callee and the caller
 * again. Even in that time the caller can be replaced and restored, but then the variables below it
 * will have changed, so those are compared too. */
static void record_generator_call(snapshot *snap, py_stack *stack, const chunk *second,
                                  const stack_frame *caller, const stack_frame *callee)
{
    enum {
        BEFORE,
        CALLEE,
        AFTER,
        BELOW_AFTER,
        RANGES
    };
    size_t room = frame_in(second, caller->address) != NULL ? caller->address - second->start : 0;
    size_t below = room > BYTES_BELOW_CALLER + WORD_BYTES ? BYTES_BELOW_CALLER : 0;
    const range ranges[RANGES] = {
        [BEFORE] = {caller->address, FRAME_HEAD_BYTES, below},
        [CALLEE] = {callee->address, FRAME_HEAD_BYTES, 2 * (size_t)WORD_BYTES},
        [AFTER] = {caller->address, FRAME_HEAD_BYTES, WORD_BYTES},
        [BELOW_AFTER] = {caller->address - below, below, WORD_BYTES},
    };
    const char *copies[RANGES];
    size_t order[RANGES];
    for (size_t i = 0; i < RANGES; i++) {
        snapshot_want(snap, ranges[i].address - ranges[i].padding,
                      ranges[i].padding + ranges[i].size);
    }
    for (size_t i = 0; i < RANGES; i++) {
        copies[i] = snapshot_get(snap, ranges[i].address - ranges[i].padding,
                                 ranges[i].padding + ranges[i].size, 0);
        if (copies[i] == NULL) {
            return;
        }
        order[i] = snapshot_position_of(snap, copies[i]);
        copies[i] += ranges[i].padding;
    }
    /* A plan saved for another stack may have copied the ranges in another order. */
    if (order[BEFORE] > order[CALLEE] || order[CALLEE] > order[AFTER] ||
        (below > 0 && order[AFTER] > order[BELOW_AFTER])) {
        return;
    }
    const py_frame *called = (const py_frame *)copies[CALLEE];
    uintptr_t instruction = frame_instruction((const py_frame *)copies[BEFORE]);
    if (called->previous == ((const py_frame *)callee->copy)->previous &&
        frame_instruction((const py_frame *)copies[AFTER]) == instruction &&
        memcmp(copies[BEFORE] - below, copies[BELOW_AFTER], below) == 0) {
        call_history_add(&stack->calls, instruction, frame_code(called));
    }
}

/* Frames may be replaced while they are being copied, and the copy then joins the root of one stack
 * to the leaf of another. The second copy shows which calls are at risk. Rejecting them all would
 * lose every short call, so a call is accepted if its caller refers to the callee by name or calls
 * it frequently.
 *
 * A call to or from a generator is always at risk, and must pass the same test. The exception is an
 * event loop's call to a task, which differs each time: the sampler checks that one against the
 * loop's running task. */
size_t check_calls(snapshot *snap, py_stack *stack, const chunk *first, const chunk *second)
{
    size_t changing = changing_depth(stack, second);
    size_t torn = 0;
    for (size_t i = 1; i < stack->depth; i++) {
        const stack_frame *callee = &stack->frames[i - 1];
        const stack_frame *caller = &stack->frames[i];
        /* Chains of coroutines are too long to check like this; check_awaits() covers them. */
        bool is_generator_call =
            callee->in_generator != caller->in_generator ||
            (callee->in_generator && !callee->at.code->is_coroutine && i <= MAX_GENERATORS_CHECKED);
        bool starts_a_task = callee->called_from_c && callee->at.code->is_coroutine;
        bool is_stable = has_same_code(second, callee) && has_same_code(second, caller);
        torn = !is_stable && is_generator_call && starts_a_task ? i : torn;
        if ((is_generator_call ? starts_a_task : i >= changing) ||
            code_refers_to(caller->at.code, callee->at.code)) {
            continue;
        }
        if (is_generator_call) {
            record_generator_call(snap, stack, second, caller, callee);
        } else if (is_stable) {
            call_history_add(&stack->calls, frame_instruction(caller->copy),
                             frame_code(callee->copy));
        }
        if (!call_is_frequent(&stack->calls, frame_instruction(caller->copy),
                              frame_code(callee->copy))) {
            torn = is_generator_call && !callers_are_unchanged(stack, first, second) ? i : torn;
            mark_unconfirmed(stack, i);
        }
    }
    return torn;
}

/* Generators that were not in the plan were copied one by one, microseconds apart. A retry would
 * copy them together, but the thread will have moved on, which biases the profile towards code
 * whose stack changes slowly. So the stack is kept if, for each call between generators, the caller
 * refers to the callee or the call was frequent in reads that copied them together. */
void check_awaits(py_stack *stack, bool is_late)
{
    stack->is_skewed = false;
    for (size_t i = 1; i < stack->depth && (is_late || stack->was_skewed); i++) {
        uintptr_t instruction = frame_instruction(stack->frames[i].copy);
        uintptr_t callee = frame_code(stack->frames[i - 1].copy);
        if (!stack->frames[i].in_generator || !stack->frames[i - 1].in_generator) {
            continue;
        }
        if (is_late) {
            stack->is_skewed |=
                !code_refers_to(stack->frames[i].at.code, stack->frames[i - 1].at.code) &&
                !call_is_frequent(&stack->calls, instruction, callee);
        } else {
            call_history_add(&stack->calls, instruction, callee);
        }
    }
    stack->was_skewed = stack->is_skewed;
}

/* A chunk's frames are contiguous. A gap means either that the walk followed a pointer in C stack
 * memory that had been reused, or that a frame which has returned is running a finalizer. */
static void check_spacing(py_stack *stack, const thread_state *thread, const stack_frame *frame,
                          uintptr_t *next_in_chunk)
{
    if (frame->address < thread->chunk || frame->address >= thread->chunk_limit) {
        return;
    }
    if (*next_in_chunk != 0 && frame->address + frame->at.code->frame_bytes != *next_in_chunk) {
        mark_unconfirmed(stack, stack->depth);
    }
    *next_in_chunk = frame->address;
}

/* Frames stay in memory after they return, and later calls overwrite them one at a time. A copy
 * that mixes old and new frames has a caller that is not at a call, or a leaf that has returned. */
void check_frame(py_stack *stack, const thread_state *thread, const stack_frame *frame,
                 const stack_frame *callee, uintptr_t *next_in_chunk)
{
    check_spacing(stack, thread, frame, next_in_chunk);
    instruction_kind kind = code_instruction_kind(frame->at);
    if (!frame_has_started(frame)) {
        if (callee != NULL && !is_constructor_shim(frame->at.code)) {
            mark_unconfirmed(stack, stack->depth);
        }
    } else if (kind == INSTRUCTION_RETURNS) {
        mark_unconfirmed(stack, stack->depth + 1); /* real only while it frees its variables */
    } else if (callee != NULL && !callee->called_from_c && kind != INSTRUCTION_CALLS &&
               kind != INSTRUCTION_UNKNOWN) {
        mark_unconfirmed(stack, stack->depth);
    }
}

void check_root(py_stack *stack, const thread_state *thread, uintptr_t next_in_chunk)
{
    if (stack->reaches_root &&
        (has_frame_below(next_in_chunk, thread) ||
         (stack->depth > 0 && stack->frames[stack->depth - 1].in_generator))) {
        mark_unconfirmed(stack, stack->depth);
    }
}
