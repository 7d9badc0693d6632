/* submit_hook.c: wraps a pool's method or a function that takes a callable, and passes a Job in
 * place of that callable. If anything in here fails, the callable is still submitted. */
#include "binding/binding.h"

#include "binding/hook.h"

typedef struct {
    Hook base;
    size_t position; /* of the callable among the arguments; 1 after a pool */
    bool borrows_thread;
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

static PyObject *submit_hook_call(PyObject *self, PyObject *const *args, size_t count,
                                  PyObject *names)
{
    enum {
        MAX_ON_STACK = 16
    };
    SubmitHook *hook = (SubmitHook *)self;
    size_t positional = (size_t)PyVectorcall_NARGS(count);
    size_t total = positional + (names != NULL ? (size_t)PyTuple_GET_SIZE(names) : 0);
    bool applies = hook->base.is_active && positional > hook->position &&
                   !is_interpreter_pool(args[0]) && PyCallable_Check(args[hook->position]);
    PyObject *job = applies ? job_new(args[hook->position], hook->borrows_thread) : NULL;
    PyObject *on_stack[MAX_ON_STACK];
    PyObject **new_args = total <= MAX_ON_STACK ? on_stack : PyMem_New(PyObject *, total);
    PyObject *result;
    if (job == NULL || new_args == NULL) {
        result = hook_call_original(self, args, count, names);
    } else {
        memcpy((void *)new_args, (const void *)args, total * sizeof(PyObject *));
        new_args[hook->position] = job;
        result = hook_call_original(self, new_args, positional, names);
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

static PyObject *submit_hook_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *wrapped;
    unsigned position;
    int borrows_thread = false;
    PyObject *hook = PyArg_ParseTuple(args, "OI|p", &wrapped, &position, &borrows_thread)
                         ? hook_new(type, wrapped, submit_hook_call)
                         : NULL;
    if (hook != NULL) {
        ((SubmitHook *)hook)->position = position;
        ((SubmitHook *)hook)->borrows_thread = borrows_thread;
    }
    return hook;
}

PyTypeObject SubmitHookType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.SubmitHook",
    .tp_basicsize = sizeof(SubmitHook),
    .tp_new = submit_hook_new,
    HOOK_SLOTS,
};
