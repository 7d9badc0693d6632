/* submit_hook.c: wraps a pool's method or a function that takes a callable, and passes a Job in
 * place of that callable. If anything in here fails, the callable is still submitted. */
#include "binding/binding.h"

#include "binding/proxy.h"

#include <structmember.h>

typedef struct {
    Proxy proxy;
    size_t position; /* of the callable among the arguments; 1 after a pool */
    char is_active;
} SubmitHook;

/* Such a pool's workers are other interpreters, and a Job cannot be sent to those. */
static bool is_interpreter_pool(PyObject *pool)
{
    PyObject *bases = Py_TYPE(pool)->tp_mro;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bases); i++) {
        if (strcmp(((PyTypeObject *)PyTuple_GET_ITEM(bases, i))->tp_name,
                   "InterpreterPoolExecutor") == 0) {
            return true;
        }
    }
    return false;
}

/* Binds the method first, or a wrapper such as wrapt's may mistake the pool for the callable. */
static PyObject *call_method(PyObject *method, PyObject *const *args, size_t count, PyObject *names)
{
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

static PyObject *hook_call(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    enum {
        MAX_ON_STACK = 16
    };
    SubmitHook *hook = (SubmitHook *)self;
    size_t positional = (size_t)PyVectorcall_NARGS(count);
    size_t total = positional + (names != NULL ? (size_t)PyTuple_GET_SIZE(names) : 0);
    bool applies = hook->is_active && positional > hook->position &&
                   !is_interpreter_pool(args[0]) && PyCallable_Check(args[hook->position]);
    PyObject *job = applies ? job_new(args[hook->position]) : NULL;
    PyObject *on_stack[MAX_ON_STACK];
    PyObject **new_args = total <= MAX_ON_STACK ? on_stack : PyMem_New(PyObject *, total);
    PyObject *result;
    if (job == NULL || new_args == NULL) {
        result = call_method(hook->proxy.wrapped, args, count, names);
    } else {
        memcpy((void *)new_args, (const void *)args, total * sizeof(PyObject *));
        new_args[hook->position] = job;
        result = call_method(hook->proxy.wrapped, new_args, positional, names);
    }
    if (job != NULL && result != NULL && !PyCoro_CheckExact(result)) {
        job_set_future(job, result);
    }
    if (new_args != on_stack) {
        PyMem_Free((void *)new_args);
    }
    Py_XDECREF(job);
    return result;
}

static PyObject *hook_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *wrapped;
    unsigned position;
    PyObject *hook = PyArg_ParseTuple(args, "OI", &wrapped, &position)
                         ? proxy_new(type, wrapped, hook_call)
                         : NULL;
    if (hook != NULL) {
        ((SubmitHook *)hook)->is_active = true;
        ((SubmitHook *)hook)->position = position;
    }
    return hook;
}

static PyObject *hook_bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type))
{
    return instance == NULL || instance == Py_None ? Py_NewRef(self) : PyMethod_New(self, instance);
}

/* Pickles by name, as a function does. */
static PyObject *hook_reduce(PyObject *self, PyObject *Py_UNUSED(protocol))
{
    return PyObject_GetAttrString(self, "__qualname__");
}

static PyMethodDef methods[] = {
    {"__reduce_ex__", hook_reduce, METH_O, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"is_active", T_BOOL, offsetof(SubmitHook, is_active), 0, NULL},
    {0},
};

PyTypeObject SubmitHookType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.SubmitHook",
    .tp_basicsize = sizeof(SubmitHook),
    .tp_new = hook_new,
    .tp_dealloc = proxy_dealloc,
    .tp_descr_get = hook_bind,
    .tp_methods = methods,
    .tp_members = members,
    PROXY_SLOTS,
};
