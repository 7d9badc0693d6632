#include "interp/cpython.h"

#include "interp/frames.h"

#include "base/hash.h"
#include "interp/code_identity.h"

enum {
    /* A thread pushes more frames between our reading its top and our copying its chunk, and by the
     * next tick. Copying a little extra saves a second read. */
    CHUNK_SLACK_BYTES = 1024,
    QUICK_GENERATORS = 4, /* from the leaf */
    MAX_CHUNK_BYTES = 1 << 20,
    /* A frame outside the chunks may be a generator's, whose state lies just before it. */
    BEFORE_FRAME_BYTES = GENERATOR_FRAME_OFFSET - offsetof(PyGenObject, gi_exc_state),
    FRAME_COPY_BYTES = FRAME_HEAD_BYTES + WORD_BYTES, /* with its first variable */
};

/* Frames change within nanoseconds, so a plan copies them as close together as it can. */
enum {
    PHASE_CHUNKS, /* with the thread's state */
    PHASE_LOOSE_FRAMES,
    PHASE_ECHO,
    PHASE_REST,
};

/* A thread's own frames lie side by side in chunks, each of which is copied in one piece. */
typedef struct {
    uintptr_t start;
    size_t size;
    const char *copy;
} chunk;

static size_t bytes_to_copy(const thread_state *thread)
{
    size_t room = thread->chunk_limit - thread->chunk_top;
    return thread->chunk_top - thread->chunk +
           (room < CHUNK_SLACK_BYTES / 2 ? room : CHUNK_SLACK_BYTES / 2);
}

static chunk copy_chunk(snapshot *snap, uintptr_t start, size_t used)
{
    if (used < sizeof(_PyStackChunk) || used > MAX_CHUNK_BYTES) {
        return (chunk){0};
    }
    return (chunk){start, used, snapshot_get(snap, start, used, used + CHUNK_SLACK_BYTES)};
}

static chunk copy_older_chunk(snapshot *snap, const chunk *newer)
{
    uintptr_t start =
        newer->copy != NULL ? word_at(newer->copy, offsetof(_PyStackChunk, previous)) : 0;
    const _PyStackChunk *head = snapshot_get(snap, start, sizeof *head, 0);
    return head == NULL ? (chunk){0}
                        : copy_chunk(snap, start, sizeof *head + (head->top * WORD_BYTES));
}

static const py_frame *frame_in(const chunk *c, uintptr_t address)
{
    bool inside = c->copy != NULL && address % WORD_BYTES == 0 && address - c->start < c->size &&
                  address - c->start + FRAME_COPY_BYTES <= c->size;
    return inside ? (const py_frame *)(c->copy + (address - c->start)) : NULL;
}

static const py_frame *copy_frame(snapshot *snap, chunk *current, chunk *older, uintptr_t address)
{
    const py_frame *frame = frame_in(current, address);
    if (frame != NULL) {
        return frame->owner == FRAME_OWNED_BY_GENERATOR ? NULL : frame;
    }
    frame = frame_in(older, address);
    if (frame != NULL) {
        *current = *older;
        *older = copy_older_chunk(snap, current);
        return frame->owner == FRAME_OWNED_BY_GENERATOR ? NULL : frame;
    }
    const char *copy =
        snapshot_get(snap, address - BEFORE_FRAME_BYTES, BEFORE_FRAME_BYTES + FRAME_COPY_BYTES, 0);
    if (copy == NULL) {
        return NULL;
    }
    frame = (const py_frame *)(copy + BEFORE_FRAME_BYTES);
    int8_t state = (int8_t)copy[BEFORE_FRAME_BYTES - GENERATOR_FRAME_OFFSET +
                                (int)offsetof(PyGenObject, gi_frame_state)];
    /* Later states are those of a generator that is clearing its variables, which can take long. */
    return frame->owner == FRAME_OWNED_BY_GENERATOR && state < FRAME_EXECUTING ? NULL : frame;
}

/* Only C starts a thread's first frame. A generator that has just yielded has lost its caller, and
 * then leaves the frames in the chunk unaccounted for; so does a top that was read from a C stack
 * which had been reused. */
static bool has_true_root(const py_stack *stack, const thread_state *thread)
{
    size_t i = stack->depth;
    while (i > 0 && stack->frames[i - 1].in_generator) {
        i--;
    }
    bool chunk_is_used = thread->chunk_top - thread->chunk > sizeof(_PyStackChunk);
    return (stack->depth == 0 || stack->frames[stack->depth - 1].called_from_c) &&
           (i > 0 || !chunk_is_used);
}

static bool follow_links(snapshot *snap, const thread_state *thread, py_stack *stack)
{
    chunk current = copy_chunk(snap, thread->chunk, bytes_to_copy(thread));
    chunk older = copy_older_chunk(snap, &current);

    snapshot_enter_phase(snap, PHASE_LOOSE_FRAMES);
    uintptr_t address = thread->top_frame;
    uintptr_t landmark = 0; /* moves at each power of two, so that a cycle soon comes back to it */
    for (size_t steps = 1; address != 0 && stack->depth < MAX_WALK; steps++) {
        const py_frame *frame = copy_frame(snap, &current, &older, address);
        if (frame == NULL || address == landmark || steps > 2 * (size_t)MAX_WALK) {
            return snapshot_is_full(snap);
        }
        landmark = (steps & (steps - 1)) == 0 ? address : landmark;
        if (!frame_is_entry_mark(frame)) {
            stack->frames[stack->depth++] = (stack_frame){
                .address = address,
                .copy = frame,
                .in_generator = frame->owner == FRAME_OWNED_BY_GENERATOR,
                .called_from_c = frame_is_flagged_entry(frame),
            };
        } else if (stack->depth > 0) {
            stack->frames[stack->depth - 1].called_from_c = true;
        }
        address = ADDRESS(frame->previous);
    }
    stack->reaches_root = address == 0;
    return address != 0 || has_true_root(stack, thread);
}

static void doubt(py_stack *stack, const stack_frame *frame, uintptr_t other)
{
    stack->doubt = hash_mix(stack->doubt ^ frame->address, frame_instruction(frame->copy)) ^ other;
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

/* Each copy of one frame must start at a different word, or the snapshot would give us the first.
 */
static const py_frame *copy_again(snapshot *snap, const stack_frame *frame, size_t words_early)
{
    size_t early = words_early * WORD_BYTES;
    const char *copy = snapshot_get(snap, frame->address - early, early + FRAME_HEAD_BYTES, 0);
    return copy != NULL ? (const py_frame *)(copy + early) : NULL;
}

/* A generator is copied so long after the chunk that false calls to or from it can be the usual
 * ones. So those are learnt from three copies back to back: the caller, the callee, the caller. */
static void learn_generator_call(snapshot *snap, py_stack *stack, const stack_frame *caller,
                                 const stack_frame *callee)
{
    snapshot_want(snap, caller->address, FRAME_HEAD_BYTES);
    snapshot_want(snap, callee->address - WORD_BYTES, WORD_BYTES + FRAME_HEAD_BYTES);
    snapshot_want(snap, caller->address - (2 * (size_t)WORD_BYTES),
                  (2 * WORD_BYTES) + FRAME_HEAD_BYTES);
    const py_frame *before = copy_again(snap, caller, 0);
    const py_frame *between = copy_again(snap, callee, 1);
    const py_frame *after = copy_again(snap, caller, 2);
    if (before != NULL && between != NULL && after != NULL &&
        between->previous == ((const py_frame *)callee->copy)->previous &&
        frame_instruction(before) == frame_instruction(after)) {
        call_history_note(&stack->calls, frame_instruction(before), frame_code(between));
    }
}

/* While the frames are copied, other functions may take their places, and the copy then joins one
 * stack's root to another's leaf. The echo shows which calls are open to that. Rejecting them all
 * would lose every quick call, so those that their callers usually make are kept.
 *
 * A call to or from a generator must pass both tests. A loop, though, calls a different task each
 * time, and the sampler checks that one against the loop's own record. */
static bool judge_calls(snapshot *snap, py_stack *stack, const chunk *echo)
{
    size_t restless = restless_depth(stack, echo);
    bool possible = true;
    for (size_t i = 1; i < stack->depth; i++) {
        const stack_frame *callee = &stack->frames[i - 1];
        const stack_frame *caller = &stack->frames[i];
        /* Chains of coroutines are too long to check like this, and judge_awaits() has them. */
        bool by_generator =
            callee->in_generator != caller->in_generator ||
            (callee->in_generator && !callee->at.code->is_coroutine && i <= QUICK_GENERATORS);
        bool starts_a_task = callee->called_from_c && callee->at.code->is_coroutine;
        possible &= !by_generator || (echoes(echo, callee) && echoes(echo, caller));
        if (by_generator ? starts_a_task : i >= restless) {
            continue;
        }
        if (by_generator) {
            learn_generator_call(snap, stack, caller, callee);
        } else {
            call_history_note(&stack->calls, frame_instruction(caller->copy),
                              frame_code(callee->copy));
        }
        if (!call_is_usual(&stack->calls, frame_instruction(caller->copy),
                           frame_code(callee->copy))) {
            doubt(stack, caller, frame_code(callee->copy));
        }
    }
    return possible;
}

/* Generators that were not in the plan were copied one by one, microseconds apart. Another attempt
 * would copy them together, but by then the thread is elsewhere, and calm code gains by that. So
 * such a stack is kept if each call between them is one that copies made together have shown. */
static void judge_awaits(py_stack *stack, bool is_late)
{
    stack->is_loose = false;
    for (size_t i = 1; i < stack->depth && (is_late || stack->is_learning); i++) {
        uintptr_t instruction = frame_instruction(stack->frames[i].copy);
        uintptr_t callee = frame_code(stack->frames[i - 1].copy);
        if (!stack->frames[i].in_generator || !stack->frames[i - 1].in_generator) {
            continue;
        }
        if (is_late) {
            stack->is_loose |= !call_is_usual(&stack->calls, instruction, callee);
        } else {
            call_history_note(&stack->calls, instruction, callee);
        }
    }
    stack->is_learning = stack->is_loose;
}

/* Frames stay in memory after they return, and the next call overwrites them one at a time. A copy
 * that mixes the two has a caller which is not calling, or a leaf which has left. */
static void judge(py_stack *stack, const stack_frame *frame, const stack_frame *callee)
{
    step_kind step = code_step(frame->at);
    if (step == STEP_RETURNS) {
        doubt(stack, frame, 0); /* true only while it frees its variables */
    } else if (callee != NULL && !callee->called_from_c && step != STEP_CALLS &&
               step != STEP_UNKNOWN) {
        doubt(stack, frame, callee->at.code->address);
    }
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
        doubt(stack, frame, *next_in_chunk);
    }
    *next_in_chunk = frame->address;
}

static bool resolve_positions(snapshot *snap, code_cache *codes, const thread_state *thread,
                              py_stack *stack)
{
    for (size_t i = 0; i < stack->depth; i++) {
        code_stamp_want(snap, frame_code(stack->frames[i].copy));
    }
    uintptr_t next_in_chunk = 0;
    size_t kept = 0;
    stack_frame callee;
    for (size_t i = 0; i < stack->depth; i++) {
        stack_frame frame = stack->frames[i];
        if (!code_position_of(codes, snap, frame.copy, &frame.at)) {
            stack->depth = kept;
            stack->reaches_root = false;
            return snapshot_is_full(snap) && kept > 0;
        }
        judge_spacing(stack, thread, &frame, &next_in_chunk);
        /* Python's own tracebacks leave out a frame that has not begun, too. */
        bool begun = frame.in_generator || frame.at.unit >= (int64_t)frame.at.code->first_traceable;
        if (begun) {
            judge(stack, &frame, i > 0 ? &callee : NULL);
            stack->frames[kept++] = frame;
        } else if (i > 0 && !is_constructor_shim(frame.at.code)) {
            doubt(stack, &frame, callee.at.code->address);
        }
        callee = frame;
    }
    stack->depth = kept;
    if (stack->reaches_root && next_in_chunk > thread->chunk + sizeof(_PyStackChunk)) {
        stack->doubt = hash_mix(stack->doubt, next_in_chunk);
    }
    if (kept > 0 && stack->reaches_root && stack->frames[kept - 1].in_generator) {
        doubt(stack, &stack->frames[kept - 1], 0);
    }
    return true;
}

bool stack_read(snapshot *snap, code_cache *codes, const thread_state *thread, py_stack *stack)
{
    stack->depth = 0;
    stack->doubt = 0;
    stack->reaches_root = false;
    snapshot_enter_phase(snap, PHASE_CHUNKS);
    if (!follow_links(snap, thread, stack)) {
        return false;
    }
    /* A second copy of the chunk. It starts a word later, or the snapshot would give us the first.
     */
    snapshot_enter_phase(snap, PHASE_ECHO);
    chunk echo = copy_chunk(snap, thread->chunk + WORD_BYTES, bytes_to_copy(thread) - WORD_BYTES);
    bool is_late = snapshot_late_reads(snap) > 0;
    snapshot_enter_phase(snap, PHASE_REST);
    if (!resolve_positions(snap, codes, thread, stack)) {
        return false;
    }
    judge_awaits(stack, is_late);
    return judge_calls(snap, stack, &echo);
}

bool stack_handles_exception(const py_stack *stack, const thread_state *thread)
{
    /* Each running generator has a record of its own, on top of the thread's. */
    bool handles = is_exception(((const PyThreadState *)thread->copy)->exc_state.exc_value);
    for (size_t i = 0; i < stack->depth && !handles; i++) {
        const char *frame = stack->frames[i].copy;
        handles = stack->frames[i].in_generator &&
                  is_exception(((const _PyErr_StackItem *)(frame - BEFORE_FRAME_BYTES))->exc_value);
    }
    return handles;
}

size_t stack_find_frame(const py_stack *stack, uintptr_t address)
{
    size_t i = 0;
    while (i < stack->depth && stack->frames[i].address != address) {
        i++;
    }
    return i;
}

size_t stack_find_code(const py_stack *stack, uintptr_t code)
{
    size_t i = 0;
    while (i < stack->depth && stack->frames[i].at.code->address != code) {
        i++;
    }
    return i;
}

uintptr_t frame_variable(snapshot *snap, uintptr_t frame, size_t index)
{
    return slot_object(snapshot_word(snap, frame + FRAME_HEAD_BYTES, index * WORD_BYTES));
}
