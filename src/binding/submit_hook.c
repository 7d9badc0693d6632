/* submit_hook.c: wraps a pool's method or a function that takes a callable, and passes a Job in
 * place of that callable. If anything in here fails, the callable is still submitted. */
#include "binding/job_message.h"

#include "binding/hook.h"

typedef struct {
    Hook base;
    size_t position; /* of the callable among the arguments; 1 after a pool */
    bool borrows_thread;
    PyObject *resumer; /* only for a process pool; see sent_job_new() */
} SubmitHook;

static bool derives_from(PyObject *pool, const char *name)
{
    PyObject *bases = Py_TYPE(pool)->tp_mro;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bases); i++) {
        if (strcmp(((PyTypeObject *)PyTuple_GET_ITEM(bases, i))->tp_name, name) == 0) {
            return true;
        }
    }
    return false;
}

/* Each of these two inherits the hook from a pool whose workers are of another kind. */
static PyObject *wrap(const SubmitHook *hook, PyObject *pool, PyObject *callable)
{
    if (hook->resumer != NULL) {
        return derives_from(pool, "ThreadPool") ? NULL : sent_job_new(callable, hook->resumer);
    }
    return derives_from(pool, "InterpreterPoolExecutor") ? NULL
                                                         : job_new(callable, hook->borrows_thread);
}

/* Its index among all the arguments, or SIZE_MAX. Pool.apply_async() also takes it by name. */
static size_t find_callable(const SubmitHook *hook, size_t positional, PyObject *names)
{
    if (positional > hook->position) {
        return hook->position;
    }
    for (Py_ssize_t i = 0; hook->resumer != NULL && names != NULL && i < PyTuple_GET_SIZE(names);
         i++) {
        if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, i), "func") == 0) {
            return positional + (size_t)i;
        }
    }
    return SIZE_MAX;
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
    size_t index = find_callable(hook, positional, names);
    bool applies = hook->base.is_active && index < total && PyCallable_Check(args[index]);
    PyObject *job = applies ? wrap(hook, args[0], args[index]) : NULL;
    PyObject *on_stack[MAX_ON_STACK];
    PyObject **new_args = total <= MAX_ON_STACK ? on_stack : PyMem_New(PyObject *, total);
    PyObject *result;
    if (job == NULL || new_args == NULL) {
        result = hook_call_original(self, args, count, names);
    } else {
        memcpy((void *)new_args, (const void *)args, total * sizeof(PyObject *));
        new_args[index] = job;
        result = hook_call_original(self, new_args, positional, names);
    }
    if (job != NULL && hook->resumer == NULL && result != NULL && !PyCoro_CheckExact(result)) {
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
    PyObject *resumer = NULL;
    bool is_ready =
        PyArg_ParseTuple(args, "OI|pO", &wrapped, &position, &borrows_thread, &resumer) &&
        (resumer == NULL || job_messages_prepare());
    PyObject *hook = is_ready ? hook_new(type, wrapped, submit_hook_call) : NULL;
    if (hook != NULL) {
        ((SubmitHook *)hook)->position = position;
        ((SubmitHook *)hook)->borrows_thread = borrows_thread;
        ((SubmitHook *)hook)->resumer = Py_XNewRef(resumer);
    }
    return hook;
}

static void submit_hook_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((SubmitHook *)self)->resumer);
    proxy_dealloc(self);
}

PyTypeObject SubmitHookType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.SubmitHook",
    .tp_basicsize = sizeof(SubmitHook),
    .tp_new = submit_hook_new,
    .tp_dealloc = submit_hook_dealloc,
    .tp_descr_get = hook_bind,
    .tp_methods = hook_methods,
    .tp_members = hook_members,
    PROXY_SLOTS,
};
