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

static bool find_position(code_cache *codes, py_frame *frame, code_position *at)
{
    uintptr_t code = frame_code(frame);
    at->code = code_cache_find(codes, code, code_stamp_in_place((const void *)code),
                               ADDRESS(frame->f_globals));
    at->unit = _PyInterpreterFrame_LASTI(frame);
    return at->code != NULL;
}

bool current_stack_read(code_cache *codes, const thread_state *thread, py_stack *stack)
{
    stack->depth = 0;
    uintptr_t address = thread->top_frame;
    for (size_t steps = 0; address != 0 && steps < MAX_WALK; steps++) {
        py_frame *live = (py_frame *)address;
        if (!frame_is_entry_shim(live)) {
            stack_frame *frame = &stack->frames[stack->depth];
            *frame = stack_frame_of(address, live);
            if (!find_position(codes, live, &frame->at)) {
                break;
            }
            stack->depth += frame_has_started(frame);
        } else if (stack->depth > 0) {
            stack->frames[stack->depth - 1].called_from_c = true;
        }
        address = ADDRESS(live->previous);
    }
    stack->reaches_root = address == 0;
    return stack->reaches_root || stack->depth > 0;
}

bool current_context_is_entered(snapshot *snap, const thread_state *thread)
{
    const PyContext *context = snapshot_get(snap, thread->context, sizeof *context, 0);
    return context != NULL && context->ctx_entered;
}
