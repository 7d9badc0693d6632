#include "interp/cpython.h"

#include "interp/live.h"

#include "interp/asyncio_layout.h"

uint64_t live_thread_id(void)
{
    return PyThreadState_Get()->id;
}

uintptr_t live_frame(void)
{
#if PY_AT_LEAST(13)
    return ADDRESS(PyThreadState_Get()->current_frame);
#else
    return ADDRESS(PyThreadState_Get()->cframe->current_frame);
#endif
}

/* Borrowed: the task cannot end while its thread is in here. */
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

uintptr_t live_task(short_name *name)
{
    const asyncio_layout *asyncio = asyncio_layout_get();
    PyObject *task = asyncio != NULL ? current_task(asyncio) : NULL;
    /* The base class's method: an override would run the application's code inside our hook. */
    PyObject *string = task != NULL ? PyObject_CallOneArg(asyncio->get_name, task) : NULL;
    if (string == NULL) {
        PyErr_Clear();
        return 0;
    }
    name->size =
        PyUnicode_Check(string)
            ? string_encode(PyUnicode_DATA(string), PyUnicode_KIND(string),
                            (size_t)PyUnicode_GET_LENGTH(string), name->bytes, sizeof name->bytes)
            : 0;
    Py_DECREF(string);
    return ADDRESS(task);
}
