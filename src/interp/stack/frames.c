#include "interp/cpython.h"

#include "interp/stack/frames.h"

#include "interp/stack/code_identity.h"
#include "interp/stack/copy_order.h"
#include "interp/stack/stack_checks.h"

enum {
    /* A thread pushes more frames between our reading its top and our copying its chunk, and by the
     * next tick. Copying a little extra saves a second read. */
    CHUNK_SLACK_BYTES = PY_AT_LEAST(13) ? 1024 : 2048, /* before 3.13 the top is read later still */
    MAX_CHUNK_BYTES = 1 << 20,
    /* A frame outside the chunks may be a generator's, whose state lies just before it. */
    BEFORE_FRAME_BYTES = GENERATOR_FRAME_OFFSET - offsetof(PyGenObject, gi_exc_state),
};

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

static chunk copy_newest_chunk(snapshot *snap, const thread_state *thread)
{
    snapshot_enter_phase(snap, PHASE_STATE_AND_CHUNKS);
    return copy_chunk(snap, thread->chunk, bytes_to_copy(thread));
}

static bool follow_links(snapshot *snap, const thread_state *thread, chunk current,
                         uintptr_t address, py_stack *stack)
{
    chunk older = copy_older_chunk(snap, &current);

    snapshot_enter_phase(snap, PHASE_LOOSE_FRAMES);
    uintptr_t landmark = 0; /* moves at each power of two, so that a cycle soon comes back to it */
    for (size_t steps = 1; address != 0 && stack->depth < MAX_WALK; steps++) {
        /* Pushed since the state was copied. On its own it would be copied later still. */
        bool is_beyond_copy = current.copy != NULL && current.start == thread->chunk &&
                              address >= thread->chunk_top && address < thread->chunk_limit &&
                              frame_in(&current, address) == NULL;
        const py_frame *frame = is_beyond_copy ? NULL : copy_frame(snap, &current, &older, address);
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

static bool resolve_positions(snapshot *snap, code_cache *codes, const thread_state *thread,
                              py_stack *stack)
{
    for (size_t i = 0; i < stack->depth; i++) {
        code_stamp_want(snap, frame_code(stack->frames[i].copy));
    }
    size_t linked = stack->depth;
    uintptr_t next_in_chunk = 0;
    stack_frame callee;
    stack->depth = 0;
    for (size_t i = 0; i < linked; i++) {
        stack_frame frame = stack->frames[i];
        if (!code_position_of(codes, snap, frame.copy, &frame.at)) {
            stack->reaches_root = false;
            return snapshot_is_full(snap) && stack->depth > 0;
        }
        judge_frame(stack, thread, &frame, i > 0 ? &callee : NULL, &next_in_chunk);
        if (frame_has_begun(&frame)) {
            stack->frames[stack->depth++] = frame;
        }
        callee = frame;
    }
    judge_root(stack, thread, next_in_chunk);
    return true;
}

static void leave_out(py_stack *stack, size_t torn)
{
    stack->is_cut = true;
    stack->depth -= torn;
    stack->unconfirmed -= torn < stack->unconfirmed ? torn : stack->unconfirmed;
    memmove(stack->frames, stack->frames + torn, stack->depth * sizeof *stack->frames);
}

static bool read_from(snapshot *snap, code_cache *codes, const thread_state *thread, uintptr_t top,
                      py_stack *stack)
{
    stack->depth = stack->unconfirmed = 0;
    stack->reaches_root = false;
    stack->is_cut = top != thread->top_frame;
    chunk first = copy_newest_chunk(snap, thread);
    if (!follow_links(snap, thread, first, top, stack)) {
        return false;
    }
    /* A second copy of the chunk, from a word later, or the snapshot would give us the first. */
    snapshot_enter_phase(snap, PHASE_ECHO);
    chunk echo = copy_chunk(snap, thread->chunk + WORD_BYTES, bytes_to_copy(thread) - WORD_BYTES);
    bool is_late = snapshot_late_reads(snap) > 0;
    snapshot_enter_phase(snap, PHASE_REST);
    if (!resolve_positions(snap, codes, thread, stack)) {
        return false;
    }
    judge_awaits(stack, is_late);
    size_t torn = judge_calls(snap, stack, &first, &echo);
    if (torn > 0) {
        leave_out(stack, torn);
    }
    return stack->depth > 0 || !stack->is_cut;
}

/* Where the way down from the top is lost, the chunk still shows a way up, as its frames lie end to
 * end. Gives the innermost frame, and the last one under a call that left the chunk on its way. */
static void climb_chunk(snapshot *snap, code_cache *codes, const thread_state *thread,
                        uintptr_t tops[2])
{
    chunk newest = copy_newest_chunk(snap, thread);
    snapshot_enter_phase(snap, PHASE_REST);
    if (newest.copy == NULL) {
        return;
    }
    bool is_first = word_at(newest.copy, offsetof(_PyStackChunk, previous)) == 0;
    uintptr_t address = newest.start + offsetof(_PyStackChunk, data) + (is_first ? WORD_BYTES : 0);
    while (address < thread->chunk_top) {
        const py_frame *frame = frame_in(&newest, address);
        code_position at;
        if (frame == NULL || !code_position_of(codes, snap, frame, &at) ||
            at.code->frame_bytes < FRAME_HEAD_BYTES) {
            break;
        }
        tops[1] = ADDRESS(frame->previous) != tops[0] ? tops[0] : tops[1];
        tops[0] = address;
        address += at.code->frame_bytes;
    }
    /* So much cannot have changed during the copy: something else is wrong. */
    if (address + CHUNK_SLACK_BYTES < thread->chunk_top) {
        tops[0] = tops[1] = 0;
    }
}

bool stack_read(snapshot *snap, code_cache *codes, const thread_state *thread, py_stack *stack)
{
    uint32_t code_reads = code_cache_reads(codes);
    bool is_read = read_from(snap, codes, thread, thread->top_frame, stack);
    if (!is_read) {
        uintptr_t tops[2] = {0};
        climb_chunk(snap, codes, thread, tops);
        for (size_t i = 0; i < 2 && !is_read; i++) {
            is_read = tops[i] != 0 && tops[i] != thread->top_frame &&
                      read_from(snap, codes, thread, tops[i], stack);
        }
    }
    /* Code that was read only now may have taken the address of the code that the frame ran. */
    stack->is_skewed |= code_cache_reads(codes) != code_reads;
    return is_read;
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

uintptr_t frame_variable(snapshot *snap, uintptr_t frame, size_t number)
{
    return slot_object(snapshot_word(snap, frame + FRAME_HEAD_BYTES, number * WORD_BYTES));
}

uintptr_t stack_variable(snapshot *snap, const py_stack *stack, size_t index, size_t number)
{
    const stack_frame *frame = &stack->frames[index];
    size_t offset = FRAME_HEAD_BYTES + (number * WORD_BYTES);
    /* Under a callee in the same chunk it was copied with the stack. By now it may have changed. */
    const stack_frame *callee = &stack->frames[index > 0 ? index - 1 : 0];
    size_t size = callee->address - frame->address;
    if (callee->address > frame->address && offset + WORD_BYTES <= size &&
        ADDRESS(callee->copy) - ADDRESS(frame->copy) == size) {
        return slot_object(word_at(frame->copy, offset));
    }
    return frame_variable(snap, frame->address, number);
}
