#include "context/worker_root.h"

#include "interp/stack/frames.h"

static uintptr_t root_frame;
static uintptr_t root_code;
static uintptr_t inherited_task; /* its frames keep it alive */

void worker_root_set(uintptr_t frame, uintptr_t code)
{
    current_task task;
    current_task_find(&task);
    inherited_task = task.address;
    root_frame = frame;
    root_code = code;
}

void worker_root_trim(py_stack *stack)
{
    size_t index = root_frame != 0 ? stack_find_frame(stack, root_frame) : stack->depth;
    if (index < stack->depth && stack->frames[index].at.code->address == root_code) {
        stack->depth = index + 1;
        stack->reaches_root = true;
    }
}

bool submitting_task_find(current_task *out)
{
    if (current_task_find(out) && out->address != inherited_task) {
        return true;
    }
    out->address = out->name.size = 0;
    out->root_frame = root_frame;
    return false;
}
