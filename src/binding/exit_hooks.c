/* exit_hooks.c: hooks for the two endings that skip atexit: SIGTERM, and the end of
 * a multiprocessing worker. */
#include "binding/binding.h"

#include "recorder/process.h"

PyObject *flush_on_sigterm(PyObject *Py_UNUSED(module), PyObject *on)
{
    process_flush_on_sigterm(on == Py_True);
    Py_RETURN_NONE;
}

static PyObject *set_handler(PyObject *original, PyObject *arguments)
{
    PyObject *result = PyObject_Call(original, arguments, NULL);
    PyObject *number = result != NULL ? PyTuple_GetItem(arguments, 0) : NULL;
    if (number != NULL && PyLong_Check(number)) {
        process_note_signal_handler(PyLong_AsLong(number));
    }
    return result;
}

PyObject *watch_signal_function(PyObject *Py_UNUSED(module), PyObject *original)
{
    static PyMethodDef method = {"signal", set_handler, METH_VARARGS,
                                 "signal($self, signalnum, handler, /)\n--\n\n"
                                 "Set the action for the given signal."};
    return PyCFunction_New(&method, original);
}

static PyObject *call_both(PyObject *pair, PyObject *Py_UNUSED(nothing))
{
    PyObject *result = PyObject_CallNoArgs(PyTuple_GET_ITEM(pair, 0));
    PyObject *second = result != NULL ? PyObject_CallNoArgs(PyTuple_GET_ITEM(pair, 1)) : NULL;
    if (second == NULL) {
        Py_CLEAR(result);
    }
    Py_XDECREF(second);
    return result;
}

/* In C, because a Python wrapper's frame would show in profiles. */
PyObject *followed_by(PyObject *Py_UNUSED(module), PyObject *pair)
{
    static PyMethodDef method = {"call_both", call_both, METH_NOARGS, NULL};
    PyObject *first;
    PyObject *second;
    return PyArg_ParseTuple(pair, "OO", &first, &second) ? PyCFunction_New(&method, pair) : NULL;
}
