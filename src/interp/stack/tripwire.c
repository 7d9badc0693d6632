#include "interp/cpython.h"

#include "interp/stack/tripwire.h"

tripwire tripwire_of(const thread_state *thread, const py_stack *stack)
{
    if (stack == NULL || stack->depth == 0) {
        return (tripwire){thread->address + offsetof(PyThreadState, datastack_top),
                          thread->chunk_top};
    }
    const stack_frame *leaf = &stack->frames[0];
    return (tripwire){leaf->address + FRAME_INSTRUCTION_OFFSET, frame_instruction(leaf->copy)};
}
