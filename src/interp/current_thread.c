#include "interp/cpython.h"

#include "interp/current_thread.h"

#include "interp/asyncio/asyncio_layout.h"
#include "interp/stack/code_identity.h"

uint64_t current_thread_id(void)
{
    return PyThreadState_Get()->id;
}

uintptr_t current_thread_address(void)
{
    return ADDRESS(PyThreadState_Get());
}

void current_thread_extend_recursion(int calls)
{
    PyThreadState *state = PyThreadState_Get();
#if PY_AT_LEAST(12)
    state->py_recursion_remaining += calls;
#else
    state->recursion_remaining += calls;
#endif
#if PY_AT_LEAST(12) && !PY_AT_LEAST(14)
    state->c_recursion_remaining += calls;
#endif
}

uintptr_t current_frame_address(void)
{
#if PY_AT_LEAST(13)
    return ADDRESS(PyThreadState_Get()->current_frame);
#else
    return ADDRESS(PyThreadState_Get()->cframe->current_frame);
#endif
}

/* A borrowed reference: the task cannot end while its thread is in this call. */
static PyObject *current_task(const asyncio_layout *asyncio)
{
#if PY_AT_LEAST(14)
    return (PyObject *)word_at(PyThreadState_Get(), asyncio->thread_task);
#else
    PyObject *tasks = (PyObject *)asyncio->current_tasks;
    PyObject *loop =
        PyDict_GET_SIZE(tasks) > 0 ? PyObject_CallNoArgs(asyncio->get_running_loop) : NULL;
    PyObject *task = loop != NULL ? PyDict_GetItemWithError(tasks, loop) : NULL;
    Py_XDECREF(loop);
    return task;
#endif
}

uintptr_t current_task_address(short_name *name)
{
    const asyncio_layout *asyncio = learnt_asyncio;
    PyObject *task = asyncio != NULL ? current_task(asyncio) : NULL;
    /* Calls the base class's method: an override would run application code inside our hook. */
    PyObject *string = task != NULL ? PyObject_CallOneArg(asyncio->get_name, task) : NULL;
    if (string == NULL) {
        PyErr_Clear();
        return 0;
    }
    name->size =
        PyUnicode_Check(string) ? string_to_utf8(string, name->bytes, sizeof name->bytes) : 0;
    Py_DECREF(string);
    return ADDRESS(task);
}

size_t current_task_frames(uintptr_t task, frame_position *frames, size_t max)
{
    uintptr_t root =
        word_at((const void *)task, learnt_asyncio->coroutine) + GENERATOR_FRAME_OFFSET;
    size_t count = 0;
    py_frame *frame = (py_frame *)current_frame_address();
    for (size_t steps = 0; frame != NULL && steps < MAX_HOOK_WALK;
         steps++, frame = frame->previous) {
        if (frame_is_entry_shim(frame) || _PyFrame_IsIncomplete(frame)) {
            continue;
        }
        uintptr_t code = frame_code(frame);
        if (code == learnt_asyncio->run_handle) {
            break; /* a compiled coroutine has no root frame to stop at */
        }
        if (count < max) {
            frames[count] = (frame_position){code, ADDRESS(frame->f_globals),
                                             code_stamp_in_place((const void *)code),
                                             _PyInterpreterFrame_LASTI(frame)};
        }
        count++;
        if (ADDRESS(frame) == root) {
            break;
        }
    }
    return count;
}

bool current_stack_has_frame(uintptr_t address, size_t max_steps)
{
    const py_frame *frame = (const py_frame *)current_frame_address();
    for (size_t steps = 0; frame != NULL && ADDRESS(frame) != address && steps < max_steps;
         steps++) {
        frame = frame->previous;
    }
    return ADDRESS(frame) == address;
}
