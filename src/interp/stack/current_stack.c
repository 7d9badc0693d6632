#include "interp/cpython.h"

#include "interp/stack/current_stack.h"

#include "interp/stack/code_identity.h"
#include "interp/stack/stack_checks.h"

current_state current_state_find(void)
{
    PyThreadState *state = PyGILState_GetThisThreadState();
#if PY_AT_LEAST(13)
    bool is_attached = state != NULL && state == PyThreadState_GetUnchecked();
#else
    bool is_attached = state != NULL && state == _PyThreadState_UncheckedGet();
#endif
#ifdef Py_GIL_DISABLED
    return (current_state){ADDRESS(state), is_attached, false};
#else
    return (current_state){ADDRESS(state), is_attached, is_attached};
#endif
}

/* Copies the frame, its first variable and, if it belongs to a generator, that generator. */
static const py_frame *copy_frame(snapshot *snap, uintptr_t address)
{
    const py_frame *frame = snapshot_get(snap, address, FRAME_COPY_BYTES, 0);
    if (frame == NULL || frame->owner != FRAME_OWNED_BY_GENERATOR) {
        return frame;
    }
    const char *generator = snapshot_get(snap, address - GENERATOR_FRAME_OFFSET,
                                         GENERATOR_FRAME_OFFSET + FRAME_COPY_BYTES, 0);
    return generator != NULL ? (const py_frame *)(generator + GENERATOR_FRAME_OFFSET) : NULL;
}

static bool find_position(code_cache *codes, py_frame *frame, code_position *at)
{
    uintptr_t code = frame_code(frame);
    at->code = code_cache_find(codes, code, code_stamp_in_place((const void *)code),
                               ADDRESS(frame->f_globals));
    at->unit = _PyInterpreterFrame_LASTI(frame);
    return at->code != NULL;
}

bool current_stack_read(snapshot *snap, bool in_place, code_cache *codes,
                        const thread_state *thread, py_stack *stack)
{
    stack->depth = 0;
    uintptr_t address = thread->top_frame;
    for (size_t steps = 0; address != 0 && steps < MAX_WALK; steps++) {
        const py_frame *copy = in_place ? (const py_frame *)address : copy_frame(snap, address);
        if (copy == NULL) {
            break;
        }
        if (!frame_is_entry_shim(copy)) {
            stack_frame *frame = &stack->frames[stack->depth];
            *frame = stack_frame_of(address, copy);
            if (in_place ? !find_position(codes, (py_frame *)address, &frame->at)
                         : !code_position_of(codes, snap, copy, &frame->at)) {
                break;
            }
            stack->depth += frame_has_started(frame);
        } else if (stack->depth > 0) {
            stack->frames[stack->depth - 1].called_from_c = true;
        }
        address = ADDRESS(copy->previous);
    }
    stack->reaches_root = address == 0;
    return stack->reaches_root || stack->depth > 0;
}

bool current_context_is_entered(snapshot *snap, const thread_state *thread)
{
    const PyContext *context = snapshot_get(snap, thread->context, sizeof *context, 0);
    return context != NULL && context->ctx_entered;
}
