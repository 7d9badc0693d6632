#include "interp/cpython.h"

#include "interp/stack/stack_checks.h"

enum {
    QUICK_GENERATORS = 4, /* from the leaf */
    BYTES_BELOW_CALLER = 128,
};

static void doubt(py_stack *stack, size_t from_leaf)
{
    stack->unconfirmed = from_leaf > stack->unconfirmed ? from_leaf : stack->unconfirmed;
}

/* Whether the frame's place still held the same function when the chunk was copied again. */
static bool echoes(const chunk *echo, const stack_frame *frame)
{
    const py_frame *again = frame_in(echo, frame->address);
    return again == NULL || frame_code(again) == frame_code(frame->copy);
}

/* How many frames from the leaf were being replaced while we copied, with a margin: one may have
 * been replaced and come back between the two copies. */
static size_t restless_depth(const py_stack *stack, const chunk *echo)
{
    size_t depth = stack->depth;
    while (depth > 0 && echoes(echo, &stack->frames[depth - 1])) {
        depth--;
    }
    return depth > 0 ? depth + 2 : 0;
}

/* Whether not a byte has changed below the chunk's innermost frame, not even a loop's variable. */
static bool is_at_rest(const py_stack *stack, const chunk *first, const chunk *echo)
{
    for (size_t i = 0; i < stack->depth; i++) {
        const stack_frame *frame = &stack->frames[i];
        if (!frame->in_generator && frame_in(echo, frame->address) != NULL) {
            /* The first copy may have failed, and the frame have been copied on its own. */
            return frame_in(first, frame->address) != NULL && echoes(echo, frame) &&
                   memcmp((const char *)first->copy + (echo->start - first->start), echo->copy,
                          frame->address - echo->start) == 0;
        }
    }
    return true;
}

/* Part of a stack: `size` bytes from `address`. Its copy starts `lead` bytes earlier, so that no
 * two start at the same word, for which the snapshot would give us one copy twice. */
typedef struct {
    uintptr_t address;
    size_t size;
    size_t lead;
} part;

/* A generator is copied so long after the chunk that false calls to or from it can be the usual
 * ones. So those are learnt from copies back to back: the caller, the callee, the caller. Even in
 * that time a caller can be replaced and come back, but then the variables below it have moved on.
 */
static void learn_generator_call(snapshot *snap, py_stack *stack, const chunk *echo,
                                 const stack_frame *caller, const stack_frame *callee)
{
    enum {
        BEFORE,
        CALLEE,
        AFTER,
        BELOW_AFTER,
        PARTS
    };
    size_t room = frame_in(echo, caller->address) != NULL ? caller->address - echo->start : 0;
    size_t below = room > BYTES_BELOW_CALLER + WORD_BYTES ? BYTES_BELOW_CALLER : 0;
    const part parts[PARTS] = {
        [BEFORE] = {caller->address, FRAME_HEAD_BYTES, below},
        [CALLEE] = {callee->address, FRAME_HEAD_BYTES, 2 * (size_t)WORD_BYTES},
        [AFTER] = {caller->address, FRAME_HEAD_BYTES, WORD_BYTES},
        [BELOW_AFTER] = {caller->address - below, below, WORD_BYTES},
    };
    const char *copies[PARTS];
    for (size_t i = 0; i < PARTS; i++) {
        snapshot_want(snap, parts[i].address - parts[i].lead, parts[i].lead + parts[i].size);
    }
    for (size_t i = 0; i < PARTS; i++) {
        copies[i] =
            snapshot_get(snap, parts[i].address - parts[i].lead, parts[i].lead + parts[i].size, 0);
        if (copies[i] == NULL) {
            return;
        }
        copies[i] += parts[i].lead;
    }
    /* A plan that was made for another stack may have copied them in another order. */
    if (copies[BEFORE] > copies[CALLEE] || copies[CALLEE] > copies[AFTER] ||
        (below > 0 && copies[AFTER] > copies[BELOW_AFTER])) {
        return;
    }
    const py_frame *called = (const py_frame *)copies[CALLEE];
    uintptr_t instruction = frame_instruction((const py_frame *)copies[BEFORE]);
    if (called->previous == ((const py_frame *)callee->copy)->previous &&
        frame_instruction((const py_frame *)copies[AFTER]) == instruction &&
        memcmp(copies[BEFORE] - below, copies[BELOW_AFTER], below) == 0) {
        call_history_note(&stack->calls, instruction, frame_code(called));
    }
}

/* While the frames are copied, other functions may take their places, and the copy then joins one
 * stack's root to another's leaf. The echo shows which calls are open to that. Rejecting them all
 * would lose every quick call, so those that their callers name, or usually make, are kept.
 *
 * A call to or from a generator is always open to it, and must be such a one. A loop, though,
 * calls a different task each time, and the sampler checks that one against the loop's own record.
 */
size_t judge_calls(snapshot *snap, py_stack *stack, const chunk *first, const chunk *echo)
{
    size_t restless = restless_depth(stack, echo);
    size_t torn = 0;
    for (size_t i = 1; i < stack->depth; i++) {
        const stack_frame *callee = &stack->frames[i - 1];
        const stack_frame *caller = &stack->frames[i];
        /* Chains of coroutines are too long to check like this, and judge_awaits() has them. */
        bool by_generator =
            callee->in_generator != caller->in_generator ||
            (callee->in_generator && !callee->at.code->is_coroutine && i <= QUICK_GENERATORS);
        bool starts_a_task = callee->called_from_c && callee->at.code->is_coroutine;
        bool stayed = echoes(echo, callee) && echoes(echo, caller);
        torn = !stayed && by_generator && starts_a_task ? i : torn;
        if ((by_generator ? starts_a_task : i >= restless) ||
            code_mentions(caller->at.code, callee->at.code)) {
            continue;
        }
        if (by_generator) {
            learn_generator_call(snap, stack, echo, caller, callee);
        } else if (stayed) {
            call_history_note(&stack->calls, frame_instruction(caller->copy),
                              frame_code(callee->copy));
        }
        if (!call_is_usual(&stack->calls, frame_instruction(caller->copy),
                           frame_code(callee->copy))) {
            torn = by_generator && !is_at_rest(stack, first, echo) ? i : torn;
            doubt(stack, i);
        }
    }
    return torn;
}

/* Generators that were not in the plan were copied one by one, microseconds apart. Another attempt
 * would copy them together, but by then the thread is elsewhere, and calm code gains by that. So
 * such a stack is kept if each call between them is one that copies made together have shown. */
void judge_awaits(py_stack *stack, bool is_late)
{
    stack->is_skewed = false;
    for (size_t i = 1; i < stack->depth && (is_late || stack->is_learning); i++) {
        uintptr_t instruction = frame_instruction(stack->frames[i].copy);
        uintptr_t callee = frame_code(stack->frames[i - 1].copy);
        if (!stack->frames[i].in_generator || !stack->frames[i - 1].in_generator) {
            continue;
        }
        if (is_late) {
            stack->is_skewed |=
                !code_mentions(stack->frames[i].at.code, stack->frames[i - 1].at.code) &&
                !call_is_usual(&stack->calls, instruction, callee);
        } else {
            call_history_note(&stack->calls, instruction, callee);
        }
    }
    stack->is_learning = stack->is_skewed;
}

/* From 3.13, a frame under a constructor that by design never begins. */
static bool is_constructor_shim(const code_info *code)
{
    return code->first_traceable + 2 >= code->units;
}

/* The chunk's frames lie end to end from its start. A gap means that the walk went astray in a C
 * stack that had been reused, or else that a frame which has returned is running a finalizer. */
static void judge_spacing(py_stack *stack, const thread_state *thread, const stack_frame *frame,
                          uintptr_t *next_in_chunk)
{
    if (frame->address < thread->chunk || frame->address >= thread->chunk_limit) {
        return;
    }
    if (*next_in_chunk != 0 && frame->address + frame->at.code->frame_bytes != *next_in_chunk) {
        doubt(stack, stack->depth);
    }
    *next_in_chunk = frame->address;
}

/* Frames stay in memory after they return, and the next call overwrites them one at a time. A copy
 * that mixes the two has a caller which is not calling, or a leaf which has left. */
void judge_frame(py_stack *stack, const thread_state *thread, const stack_frame *frame,
                 const stack_frame *callee, uintptr_t *next_in_chunk)
{
    judge_spacing(stack, thread, frame, next_in_chunk);
    step_kind step = code_step(frame->at);
    if (!frame_has_begun(frame)) {
        if (callee != NULL && !is_constructor_shim(frame->at.code)) {
            doubt(stack, stack->depth);
        }
    } else if (step == STEP_RETURNS) {
        doubt(stack, stack->depth + 1); /* true only while it frees its variables */
    } else if (callee != NULL && !callee->called_from_c && step != STEP_CALLS &&
               step != STEP_UNKNOWN) {
        doubt(stack, stack->depth);
    }
}

void judge_root(py_stack *stack, const thread_state *thread, uintptr_t next_in_chunk)
{
    if (stack->reaches_root &&
        (next_in_chunk > thread->chunk + sizeof(_PyStackChunk) ||
         (stack->depth > 0 && stack->frames[stack->depth - 1].in_generator))) {
        doubt(stack, stack->depth);
    }
}
