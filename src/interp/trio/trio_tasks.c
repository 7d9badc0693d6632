#include "interp/cpython.h"

#include "interp/trio/trio_tasks.h"

#include "base/private_heap.h"
#include "interp/births.h"
#include "interp/stack/frames.h"

_Atomic(const trio_layout *) learnt_trio;

task_ref trio_current_task(void)
{
    const trio_layout *trio = learnt_trio;
    PyObject *task = PyObject_GetAttr(trio->run_context, trio->task_attribute);
    if (task == NULL) {
        PyErr_Clear();
        return 0;
    }
    Py_DECREF(task);
    return ref_of(ADDRESS(task), KIND_TRIO);
}

static void note_wait(void)
{
    task_ref task = PyErr_Occurred() == NULL ? trio_current_task() : 0;
    if (task != 0 && births_is_first_wait(ref_address(task))) {
        births_add_wait(task);
    }
}

void trio_layout_learn(examples *from)
{
    PyObject *type = example(from, "task_type");
    trio_layout found = {
        .runner = slot_of(from, "runner"),
        .coroutine = slot_of(from, "coroutine"),
        .name = slot_of(from, "name"),
        .context = slot_of(from, "context"),
        .nursery = slot_of(from, "nursery"),
        .steps = slot_of(from, "steps"),
        .abort = slot_of(from, "abort"),
        .runner_tasks = member_of(from, example(from, "runner_tasks")),
        .run_context = example(from, "run_context"),
        .task_attribute = example(from, "task_attribute"),
    };
    expect(from, PyType_Check(type), "task_type");
    trio_layout *learnt = from->missing == NULL ? private_malloc(sizeof *learnt) : NULL;
    if (expect(from, learnt != NULL, "memory")) {
        found.task_type = retain(type);
        found.task_bytes = (size_t)((PyTypeObject *)type)->tp_basicsize;
        retain(found.run_context);
        retain(found.task_attribute);
        *learnt = found;
        learnt_trio = learnt;
        births_watch_python_class(type, KIND_TRIO);
        births_watch_waits(example(from, "wait"), KIND_TRIO, note_wait);
    }
}

bool trio_task_of_copy(const void *copy, uintptr_t address, task_head *out)
{
    const trio_layout *trio = learnt_trio;
    uintptr_t nursery = word_at(copy, trio->nursery);
    *out = (task_head){
        .address = address,
        .type = ADDRESS(((const PyObject *)copy)->ob_type),
        .loop = word_at(copy, trio->runner),
        .is_pending = true, /* only its coroutine can tell */
        .is_task = true,
        .waiter = word_at(copy, trio->abort),
        .coroutine = word_at(copy, trio->coroutine),
        .name = word_at(copy, trio->name),
        .context = word_at(copy, trio->context),
        .nursery = nursery != ADDRESS(Py_None) ? nursery : 0,
    };
    return out->type == trio->task_type && !object_was_freed(copy);
}

uint64_t trio_task_fingerprint(const void *copy)
{
    const trio_layout *trio = learnt_trio;
    return (((word_at(copy, trio->steps) * 31) + word_at(copy, trio->abort)) * 31) +
           word_at(copy, trio->nursery);
}

bool trio_task_is_scheduled(const task_head *task)
{
    return task->waiter == ADDRESS(Py_None); /* Trio drops the function that would end its wait */
}

bool trio_task_read(snapshot *snap, uintptr_t address, task_head *out)
{
    const trio_layout *trio = learnt_trio;
    const void *copy = trio != NULL ? snapshot_get(snap, address, trio->task_bytes, 0) : NULL;
    return copy != NULL && trio_task_of_copy(copy, address, out);
}

running_trio trio_find_in_stack(snapshot *snap, const py_stack *stack)
{
    const trio_layout *trio = learnt_trio;
    size_t run = trio != NULL ? stack_find_role(stack, ROLE_RUNS_TRIO) : stack->depth;
    if (run == stack->depth) {
        return (running_trio){0};
    }
    running_trio found = {.runner = stack_known_variable(snap, stack, run, 0),
                          .base = stack->depth - run - 1};
    size_t steps = stack_find_role(stack, ROLE_RUNS_TRIO_STEPS);
    if (steps < run) {
        found.task = stack_known_variable(snap, stack, steps, 0);
        const void *copy = snapshot_get(snap, found.task, trio->task_bytes, 0);
        int_value(snap, copy != NULL ? word_at(copy, trio->steps) : 0, &found.steps);
    }
    return found;
}
