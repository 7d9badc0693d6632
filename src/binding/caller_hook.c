/* caller_hook.c: wraps a function by which a thread has a task run a coroutine, and waits for it.
 *
 * For the length of the call a context variable holds the thread's stack. The library copies the
 * context into the task, and its children inherit it. If anything in here fails, the call is made.
 */
#include "binding/binding.h"

#include "binding/hook.h"

typedef struct {
    PyObject_HEAD
    caller_record record; /* it refers to no application object */
} Caller;

/* The origin outlasts the call, so a task on another thread can take a reference with no lock. */
static void caller_dealloc(PyObject *self)
{
    origin_release(((Caller *)self)->record.from);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject CallerType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Caller",
    .tp_basicsize = sizeof(Caller),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = caller_dealloc,
};

origin *current_caller_origin(void)
{
    PyObject *value = NULL;
    PyContextVar_Get(context_variables[CALLER_VARIABLE], NULL, &value);
    const caller_record *caller =
        value != NULL && Py_IS_TYPE(value, &CallerType) ? &((Caller *)value)->record : NULL;
    origin *from = caller != NULL && !caller->has_returned ? origin_retain(caller->from) : NULL;
    Py_XDECREF(value);
    return from;
}

/* Not inlined, or its 6 KiB would stay on the C stack for as long as the call lasts. */
__attribute__((noinline)) static origin *origin_of_this_thread(void)
{
    frame_position frames[MAX_JOINED_FRAMES];
    /* With no task's root frame to stop at, the walk goes on to the thread's. */
    size_t depth = current_task_frames(&(current_task){0}, frames, MAX_JOINED_FRAMES);
    origin *job = current_job_origin(current_thread_id());
    origin *from = origin_new(0, TEXT(""), frames, depth, job);
    origin_release(job);
    return from;
}

static Caller *caller_new(void)
{
    static _Atomic bool is_announced;
    if (!is_announced && !atomic_exchange(&is_announced, true)) {
        context_variable_announce(CALLER_VARIABLE, &CallerType, offsetof(Caller, record));
    }
    origin *from = origin_of_this_thread();
    Caller *caller = from != NULL ? (Caller *)CallerType.tp_alloc(&CallerType, 0) : NULL;
    if (caller == NULL) {
        origin_release(from);
        return NULL;
    }
    caller->record.from = from;
    caller->record.hash = from->hash;
    return caller;
}

static PyObject *caller_hook_call(PyObject *self, PyObject *const *args, size_t count,
                                  PyObject *names)
{
    PyObject *variable = context_variables[CALLER_VARIABLE];
    Caller *caller = ((Hook *)self)->is_active ? caller_new() : NULL;
    PyObject *token = caller != NULL ? PyContextVar_Set(variable, (PyObject *)caller) : NULL;
    PyErr_Clear();

    PyObject *result = hook_call_original(self, args, count, names);

    if (token != NULL) {
        PyObject *type;
        PyObject *error;
        PyObject *traceback;
        caller_return(&caller->record);
        PyErr_Fetch(&type, &error, &traceback);
        PyContextVar_Reset(variable, token);
        Py_DECREF(token);
        PyErr_Restore(type, error, traceback);
    }
    Py_XDECREF(caller);
    return result;
}

static PyObject *caller_hook_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *wrapped;
    return PyArg_ParseTuple(args, "O", &wrapped) ? hook_new(type, wrapped, caller_hook_call) : NULL;
}

PyTypeObject CallerHookType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.CallerHook",
    .tp_basicsize = sizeof(Hook),
    .tp_new = caller_hook_new,
    HOOK_SLOTS,
};
