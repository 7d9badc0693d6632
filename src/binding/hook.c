#include "binding/hook.h"

#include <stdbool.h>

PyObject *hook_new(PyTypeObject *type, PyObject *wrapped, vectorcallfunc call)
{
    PyObject *hook = proxy_new(type, wrapped, call);
    if (hook != NULL) {
        ((Hook *)hook)->is_active = true;
    }
    return hook;
}

/* Binds the method first, or a wrapper such as wrapt's may mistake `self` for an argument. */
PyObject *hook_call_original(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    PyObject *method = ((Proxy *)self)->wrapped;
    descrgetfunc bind = Py_TYPE(method)->tp_descr_get;
    size_t positional = (size_t)PyVectorcall_NARGS(count);
    if (PyFunction_Check(method) || bind == NULL || positional == 0) {
        return PyObject_Vectorcall(method, args, count, names);
    }
    PyObject *bound = bind(method, args[0], (PyObject *)Py_TYPE(args[0]));
    PyObject *result =
        bound != NULL ? PyObject_Vectorcall(bound, args + 1, positional - 1, names) : NULL;
    Py_XDECREF(bound);
    return result;
}

PyObject *hook_bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type))
{
    return instance == NULL || instance == Py_None ? Py_NewRef(self) : PyMethod_New(self, instance);
}

/* Pickles by name, as a function does. */
static PyObject *hook_reduce(PyObject *self, PyObject *Py_UNUSED(protocol))
{
    return PyObject_GetAttrString(self, "__qualname__");
}

PyMethodDef hook_methods[] = {
    {"__reduce_ex__", hook_reduce, METH_O, NULL},
    {0},
};

PyMemberDef hook_members[] = {
    {"is_active", T_BOOL, offsetof(Hook, is_active), 0, NULL},
    {0},
};
