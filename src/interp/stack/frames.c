#include "interp/cpython.h"

#include "interp/stack/frames.h"

#include "interp/stack/code_identity.h"
#include "interp/stack/copy_order.h"
#include "interp/stack/stack_checks.h"

enum {
    /* The thread may push more frames before we copy its chunk, or before the next tick replays the
     * plan. Copying a little extra saves a second read. */
    CHUNK_SLACK_BYTES = PY_AT_LEAST(13) ? 1024 : 2048, /* before 3.13 the top frame is read later */
    MAX_CHUNK_BYTES = 1 << 20,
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

static const py_frame *copy_frame(snapshot *snap, chunk *current, chunk *older, uintptr_t address,
                                  bool is_stopped)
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
    /* A state after FRAME_EXECUTING is accepted: clearing a generator's variables can take long.
     * A thread can be stopped in a generator that is half way through a yield. */
    return frame->owner == FRAME_OWNED_BY_GENERATOR && state < FRAME_EXECUTING && !is_stopped
               ? NULL
               : frame;
}

/* A real root frame was called from C, and if the chunk is in use, the stack has a frame in it. The
 * walk misses those frames if a generator has just yielded, which clears the link to its caller, or
 * if the top frame's address was read from C stack memory that had been reused. */
static bool has_valid_root(const py_stack *stack, const thread_state *thread)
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

static bool walk_frames(snapshot *snap, const thread_state *thread, chunk current,
                        uintptr_t address, bool is_stopped, py_stack *stack)
{
    chunk older = copy_older_chunk(snap, &current);

    snapshot_enter_phase(snap, PHASE_FRAMES_OUTSIDE_CHUNKS);
    uintptr_t cycle_marker = 0; /* Brent's cycle detection: it moves at each power of two */
    for (size_t steps = 1; address != 0 && stack->depth < MAX_WALK; steps++) {
        /* This frame was pushed after the state was copied, and a separate copy would be even
         * later. In a stopped thread it has been popped. */
        bool is_beyond_copy = current.copy != NULL && current.start == thread->chunk &&
                              address >= thread->chunk_top && address < thread->chunk_limit &&
                              (is_stopped || frame_in(&current, address) == NULL);
        const py_frame *frame =
            is_beyond_copy ? NULL : copy_frame(snap, &current, &older, address, is_stopped);
        if (frame == NULL || address == cycle_marker || steps > 2 * (size_t)MAX_WALK) {
            return snapshot_is_full(snap);
        }
        cycle_marker = (steps & (steps - 1)) == 0 ? address : cycle_marker;
        if (!frame_is_entry_shim(frame)) {
            stack->frames[stack->depth++] = stack_frame_of(address, frame);
        } else if (stack->depth > 0) {
            stack->frames[stack->depth - 1].called_from_c = true;
        }
        address = ADDRESS(frame->previous);
    }
    stack->reaches_root = address == 0;
    return address != 0 || has_valid_root(stack, thread);
}

/* A frame that C is still entering may have a stale link, and so pass for the root. */
static bool is_false_root(const stack_frame *frame, const thread_state *thread)
{
    return !frame_has_started(frame) && has_frame_below(frame->address, thread);
}

static bool resolve_positions(snapshot *snap, code_cache *codes, const thread_state *thread,
                              bool is_stopped, py_stack *stack)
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
        if (i + 1 == linked && stack->reaches_root && is_false_root(&frame, thread)) {
            return false;
        }
        if (!is_stopped) {
            check_frame(stack, thread, &frame, i > 0 ? &callee : NULL, &next_in_chunk);
        } else if (i == 0 && !frame_has_started(&frame) && !is_constructor_shim(frame.at.code)) {
            /* Making its cells or its generator is a function's own work. Show it at its `def`. */
            frame.at.unit = (int32_t)frame.at.code->first_traceable;
        }
        if (frame_has_started(&frame)) {
            stack->frames[stack->depth++] = frame;
        }
        callee = frame;
    }
    check_root(stack, thread, next_in_chunk);
    return true;
}

static void drop_leaf_frames(py_stack *stack, size_t torn)
{
    stack->has_torn_leaf = true;
    stack->depth -= torn;
    stack->unconfirmed -= torn < stack->unconfirmed ? torn : stack->unconfirmed;
    memmove(stack->frames, stack->frames + torn, stack->depth * sizeof *stack->frames);
}

static bool read_from(snapshot *snap, code_cache *codes, const thread_state *thread, uintptr_t top,
                      py_stack *stack)
{
    stack->depth = stack->unconfirmed = 0;
    stack->reaches_root = false;
    stack->has_torn_leaf = top != thread->top_frame;
    chunk first = copy_newest_chunk(snap, thread);
    if (!walk_frames(snap, thread, first, top, false, stack)) {
        return false;
    }
    /* Copy the chunk again. Start one word later, or the snapshot would return the first copy. */
    snapshot_enter_phase(snap, PHASE_SECOND_CHUNK_COPY);
    chunk second = copy_chunk(snap, thread->chunk + WORD_BYTES, bytes_to_copy(thread) - WORD_BYTES);
    bool is_late = snapshot_late_reads(snap) > 0;
    snapshot_enter_phase(snap, PHASE_OTHER);
    if (!resolve_positions(snap, codes, thread, false, stack)) {
        return false;
    }
    check_awaits(stack, is_late);
    size_t torn = check_calls(snap, stack, &first, &second);
    if (torn > 0) {
        drop_leaf_frames(stack, torn);
    }
    return stack->depth > 0 || !stack->has_torn_leaf;
}

/* When the walk from the top frame fails, the chunk can still be scanned from its start, because
 * its frames are contiguous. Finds two frames to restart from: tops[0] is the innermost, and
 * tops[1] is the last one whose call to the next passed through a frame outside the chunk. */
static void find_tops_in_chunk(snapshot *snap, code_cache *codes, const thread_state *thread,
                               uintptr_t tops[2])
{
    chunk newest = copy_newest_chunk(snap, thread);
    snapshot_enter_phase(snap, PHASE_OTHER);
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
    /* This much cannot have changed during the copy, so the scan itself went wrong. */
    if (address + CHUNK_SLACK_BYTES < thread->chunk_top) {
        tops[0] = tops[1] = 0;
    }
}

/* Nothing moves, so one copy is enough, and what looks like a torn read is real. */
static bool read_stopped_from(snapshot *snap, code_cache *codes, const thread_state *thread,
                              uintptr_t top, py_stack *stack)
{
    stack->depth = stack->unconfirmed = 0;
    stack->reaches_root = false;
    bool is_walked = walk_frames(snap, thread, copy_newest_chunk(snap, thread), top, true, stack);
    snapshot_enter_phase(snap, PHASE_OTHER);
    return is_walked && resolve_positions(snap, codes, thread, true, stack);
}

typedef bool frames_reader(snapshot *snap, code_cache *codes, const thread_state *thread,
                           uintptr_t top, py_stack *stack);

static bool read_from_best_top(frames_reader *read_frames, snapshot *snap, code_cache *codes,
                               const thread_state *thread, py_stack *stack)
{
    bool is_read = read_frames(snap, codes, thread, thread->top_frame, stack);
    if (!is_read) {
        uintptr_t tops[2] = {0};
        find_tops_in_chunk(snap, codes, thread, tops);
        for (size_t i = 0; i < 2 && !is_read; i++) {
            is_read = tops[i] != 0 && tops[i] != thread->top_frame &&
                      read_frames(snap, codes, thread, tops[i], stack);
        }
    }
    return is_read;
}

bool stack_read(snapshot *snap, code_cache *codes, const thread_state *thread, py_stack *stack)
{
    uint32_t code_reads = code_cache_reads(codes);
    bool is_read = read_from_best_top(read_from, snap, codes, thread, stack);
    /* A code object that we read only now may have replaced the one that the frame was running. */
    stack->is_skewed |= code_cache_reads(codes) != code_reads;
    return is_read;
}

bool stopped_stack_read(snapshot *snap, code_cache *codes, const thread_state *thread,
                        py_stack *stack)
{
    return read_from_best_top(read_stopped_from, snap, codes, thread, stack);
}

bool stack_handles_exception(const py_stack *stack, const thread_state *thread)
{
    /* Each running generator has its own exception state, in addition to the thread's. */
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

size_t stack_find_role(const py_stack *stack, code_role role)
{
    size_t i = 0;
    while (i < stack->depth && !code_has_role(stack->frames[i].at.code->address, role)) {
        i++;
    }
    return i;
}

uintptr_t frame_variable(snapshot *snap, uintptr_t frame, size_t number)
{
    return slot_object(snapshot_word(snap, frame + FRAME_HEAD_BYTES, number * WORD_BYTES));
}

uintptr_t stack_known_variable(snapshot *snap, const py_stack *stack, size_t index, size_t which)
{
    const stack_frame *frame = &stack->frames[index];
    size_t number = known_code_at(frame->at.code->address).variables[which];
    size_t offset = FRAME_HEAD_BYTES + (number * WORD_BYTES);
    /* If the callee is in the same chunk, the variable was copied with the stack. Prefer that copy,
     * as the variable may have changed since. */
    const stack_frame *callee = &stack->frames[index > 0 ? index - 1 : 0];
    size_t size = callee->address - frame->address;
    if (callee->address > frame->address && offset + WORD_BYTES <= size &&
        ADDRESS(callee->copy) - ADDRESS(frame->copy) == size) {
        return slot_object(word_at(frame->copy, offset));
    }
    return frame_variable(snap, frame->address, number);
}
