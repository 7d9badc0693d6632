#include "interp/cpython.h"

#include "interp/current_thread.h"

#include "interp/asyncio/asyncio_layout.h"
#include "interp/greenlet/greenlet_probe.h"
#include "interp/known_code.h"
#include "interp/stack/code_identity.h"
#include "interp/tasks/await_chain.h"
#include "interp/trio/trio_tasks.h"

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
    return ADDRESS(thread_top_frame(PyThreadState_Get()));
}

/* A borrowed reference: a task cannot end while its thread is in this call. */
static PyObject *asyncio_task(const asyncio_layout *asyncio)
{
    PyObject *task =
        (PyObject *)(asyncio->thread_task != 0 ? word_at(PyThreadState_Get(), asyncio->thread_task)
                                               : 0);
    PyObject *tasks = (PyObject *)asyncio->current_tasks;
    if (task == NULL && PyDict_GET_SIZE(tasks) > 0) {
        PyObject *loop = PyObject_CallNoArgs(asyncio->get_running_loop);
        task = loop != NULL ? PyDict_GetItemWithError(tasks, loop) : NULL;
        Py_XDECREF(loop);
    }
    return task;
}

/* Takes over the reference to `name`, which may be NULL. */
static void describe(current_task *out, PyObject *task, PyObject *coroutine, PyObject *name)
{
    out->address = ADDRESS(task);
    out->root_frame = await_chain_unwrap_in_place(ADDRESS(coroutine)) + GENERATOR_FRAME_OFFSET;
    out->name.size = name != NULL && PyUnicode_Check(name)
                         ? string_to_utf8(name, out->name.bytes, sizeof out->name.bytes)
                         : 0;
    Py_XDECREF(name);
}

static void find_trio_task(const trio_layout *trio, current_task *out)
{
    PyObject *task = PyObject_GetAttrString(trio->run_context, "task");
    if (task != NULL && ADDRESS(Py_TYPE(task)) == trio->task_type) {
        describe(out, task, (PyObject *)word_at(task, trio->coroutine),
                 Py_XNewRef((PyObject *)word_at(task, trio->name)));
    }
    Py_XDECREF(task);
}

/* It calls no method that a subclass could override: that would run application code in our hook.
 */
bool current_task_find(current_task *out)
{
    const asyncio_layout *asyncio = learnt_asyncio;
    const trio_layout *trio = learnt_trio;
    PyObject *task = asyncio != NULL ? asyncio_task(asyncio) : NULL;
    out->address = 0;
    if (task != NULL && type_in_place_derives_from(Py_TYPE(task), asyncio->task_type)) {
        describe(out, task, (PyObject *)word_at(task, asyncio->coroutine),
                 PyObject_CallOneArg(asyncio->get_name, task));
    } else if (task != NULL &&
               type_in_place_derives_from(Py_TYPE(task), asyncio->python_task_type)) {
        PyObject *coroutine =
            PyObject_GenericGetAttr(task, (PyObject *)asyncio->python.coroutine.key.address);
        PyErr_Clear();
        describe(out, task, coroutine,
                 PyObject_GenericGetAttr(task, (PyObject *)asyncio->python.name.key.address));
        Py_XDECREF(coroutine);
    } else if (trio != NULL && !PyErr_Occurred()) {
        find_trio_task(trio, out);
    }
    PyErr_Clear();
    return out->address != 0;
}

task_ref current_task_ref(void)
{
    if (PyErr_Occurred() != NULL) {
        return 0;
    }
    const asyncio_layout *asyncio = learnt_asyncio;
    PyObject *task = asyncio != NULL ? asyncio_task(asyncio) : NULL;
    PyErr_Clear();
    if (task != NULL) {
        return ref_of(ADDRESS(task), KIND_ASYNCIO);
    }
    task_ref trio_task = learnt_trio != NULL ? trio_current_task() : 0;
    return trio_task != 0 ? trio_task : greenlet_current_task();
}

size_t current_task_frames(const current_task *task, frame_position *frames, size_t max)
{
    size_t count = 0;
    uintptr_t greenlet = 0;
    py_frame *frame = (py_frame *)current_frame_address();
    for (size_t steps = 0; frame != NULL && steps < MAX_HOOK_WALK; steps++) {
        if (!frame_is_entry_shim(frame) && !_PyFrame_IsIncomplete(frame)) {
            uintptr_t code = frame_code(frame);
            if (code_has_role(code, ROLE_RUNS_HANDLE)) {
                break; /* a compiled coroutine has no root frame to stop at */
            }
            if (count < max) {
                frames[count] = (frame_position){code, ADDRESS(frame->f_globals),
                                                 code_stamp_in_place((const void *)code),
                                                 _PyInterpreterFrame_LASTI(frame)};
            }
            count++;
        }
        if (ADDRESS(frame) == task->root_frame) {
            break;
        }
        frame = frame->previous != NULL ? frame->previous
                                        : (py_frame *)current_greenlet_caller(&greenlet);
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
