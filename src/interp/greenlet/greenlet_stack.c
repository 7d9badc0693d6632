#include "interp/cpython.h"

#include "interp/greenlet/greenlet_stack.h"

#include "interp/greenlet/greenlets.h"
#include "interp/known_code.h"
#include "interp/stack/frames.h"
#include "interp/stack/stack_checks.h"

enum {
    MAX_NESTING = 16,
    MAX_FRAMES_ADDED = 1024, /* for one greenlet */
};

static bool append_frames(snapshot *snap, code_cache *codes, uintptr_t top_frame, py_stack *stack)
{
    greenlet_walk walk;
    size_t depth = stack->depth;
    if (!greenlet_walk_start(snap, top_frame, &walk)) {
        return false;
    }
    for (size_t i = 0; walk.next != 0 && i < MAX_FRAMES_ADDED && depth < MAX_WALK; i++) {
        if (!greenlet_walk_step(snap, &walk)) {
            return false;
        }
        stack_frame *frame = &stack->frames[depth];
        *frame = stack_frame_of(walk.address, walk.copy);
        if (!code_position_of(codes, snap, walk.copy, &frame->at)) {
            return false;
        }
        depth += frame_has_started(frame);
    }
    stack->depth = depth;
    stack->reaches_root &= walk.next == 0;
    return true;
}

static void reverse(stack_frame *first, stack_frame *end)
{
    for (; first + 1 < end; first++, end--) {
        stack_frame other = *first;
        *first = end[-1];
        end[-1] = other;
    }
}

static bool insert_driven(snapshot *snap, code_cache *codes, py_stack *stack)
{
    for (size_t i = stack->depth; i > 1; i--) {
        greenlet_head driven;
        if (!stack->frames[i - 2].in_generator ||
            !code_has_role(stack->frames[i - 1].at.code->address, ROLE_DRIVES_GREENLET) ||
            !greenlet_read(snap, stack_known_variable(snap, stack, i - 1, 0), &driven) ||
            driven.top_frame == 0) {
            continue;
        }
        size_t depth = stack->depth;
        if (!append_frames(snap, codes, driven.top_frame, stack)) {
            return false;
        }
        /* Three reversals move the new frames from the end to their place. */
        stack_frame *frames = stack->frames;
        reverse(&frames[i - 1], frames + depth);
        reverse(frames + depth, frames + stack->depth);
        reverse(&frames[i - 1], frames + stack->depth);
    }
    return true;
}

static bool append_parents(snapshot *snap, code_cache *codes, greenlet_head greenlet,
                           py_stack *stack, running_greenlets *out)
{
    uintptr_t hub = out->thread.hub;
    for (size_t i = 0; greenlet.parent != 0 && greenlet.parent != hub; i++) {
        if (i == MAX_NESTING || !stack->reaches_root) {
            stack->reaches_root = false;
            return true;
        }
        /* One that has finished, or not started, has no frames. */
        if (!greenlet_read(snap, greenlet.parent, &greenlet) ||
            (greenlet.top_frame != 0 && !append_frames(snap, codes, greenlet.top_frame, stack))) {
            return false;
        }
    }
    out->scheduled = hub != 0 ? ref_of(greenlet.state, KIND_GREENLET) : 0;
    return true;
}

/* A hub that has ended stays in the table. One that has yet to start has nothing to hold up. */
static bool hub_is_suspended(snapshot *snap, uintptr_t hub)
{
    greenlet_head head;
    return greenlet_read(snap, hub, &head) && head.top_frame != 0;
}

bool greenlet_stack_complete(snapshot *snap, code_cache *codes, const thread_state *thread,
                             py_stack *stack, running_greenlets *out)
{
    *out = (running_greenlets){0};
    greenlet_thread known = greenlet_threads_find(thread->ident, thread->id);
    const uintptr_t *main_and_current = snapshot_get(snap, known.state, 2 * (size_t)WORD_BYTES, 0);
    if (main_and_current == NULL || main_and_current[0] != known.main) {
        return true;
    }
    out->thread = known;
    if (main_and_current[1] == known.hub) {
        return thread_is_in_same_context(snap, thread);
    }
    out->thread.hub = hub_is_suspended(snap, known.hub) ? known.hub : 0;
    greenlet_head current;
    /* A switch saves the top frame first, and changes the current greenlet last. */
    return greenlet_read(snap, main_and_current[1], &current) && current.top_frame == 0 &&
           append_parents(snap, codes, current, stack, out) && insert_driven(snap, codes, stack) &&
           thread_is_in_same_context(snap, thread);
}
