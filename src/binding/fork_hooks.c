/* fork_hooks.c: pauses our threads for a fork, and has Python restart the profiler in the child.
 *
 * The restart is a pending call that waits for os.fork() to return. Inside a fork hook, an
 * exception from the application's signal handler would be swallowed, and C code that is about to
 * exec would have threads started for nothing. A pending call also reaches the child of a fork from
 * C that runs no hooks, as uWSGI's workers are.
 */
#include "binding/binding.h"

#include "base/log.h"
#include "interp/current_thread.h"
#include "interp/fork_rules.h"
#include "interp/self_check.h"
#include "memory/alloc_hooks.h"
#include "os/self.h"
#include "os/signals.h"
#include "recorder/process.h"

enum {
    /* A few milliseconds' worth. C code may fork, and call into Python without ever returning. */
    MAX_POSTPONEMENTS = 1 << 16,
    CALLS_FOR_RESTART = 100, /* the fork may be just under the recursion limit */
};

static PyObject *restart;
static _Atomic bool needs_restart;
static _Thread_local bool is_pythons_fork; /* this thread's fork has run Python's hooks */
static _Thread_local bool is_forking_from_main;
static _Thread_local bool *owed_resume; /* inside os.fork(), and otherwise NULL */
static bool has_pending_calls = true;

/* Only the main thread uses these. */
static bool is_queued;
static uintptr_t forking_frame;
static unsigned postponements_left;

static bool is_main_thread(void)
{
    return thread_is_main(thread_native_id());
}

static int restart_if_needed(void)
{
    if (PyInterpreterState_Get() != PyInterpreterState_Main() ||
        !atomic_exchange(&needs_restart, false)) {
        return 0;
    }
    fork_update_thread_id();
    /* The application's signal handlers run before the restart or after it. So an exception of
     * theirs is the application's to see, and any other is ours. */
    sigset_t before = signals_block();
    int status = PyErr_CheckSignals();
    PyObject *theirs[3];
    PyErr_Fetch(&theirs[0], &theirs[1], &theirs[2]);
    current_thread_extend_recursion(CALLS_FOR_RESTART);
    PyObject *result = PyObject_CallNoArgs(restart);
    if (result == NULL) {
        log_message(LOG_ERROR, NULL, "this forked process runs without the profiler: %s",
                    ((PyTypeObject *)PyErr_Occurred())->tp_name);
        PyErr_Clear();
    }
    Py_XDECREF(result);
    current_thread_extend_recursion(-CALLS_FOR_RESTART);
    alloc_hooks_update();
    exception_hook_update();
    PyErr_Restore(theirs[0], theirs[1], theirs[2]);
    signals_restore(&before);
    return status;
}

static int finish_fork(void *Py_UNUSED(nothing))
{
    bool is_in_callee = forking_frame != 0 && forking_frame != current_frame_address() &&
                        current_stack_has_frame(forking_frame, SIZE_MAX);
    if (postponements_left > 0 && is_in_callee && Py_AddPendingCall(finish_fork, NULL) == 0) {
        postponements_left--;
        return 0;
    }
    is_queued = false;
    return restart_if_needed();
}

static bool finish_fork_after(uintptr_t frame)
{
    forking_frame = frame;
    postponements_left = MAX_POSTPONEMENTS;
    is_queued = has_pending_calls && (is_queued || Py_AddPendingCall(finish_fork, NULL) == 0);
    return is_queued;
}

/* The restart is queued before the fork, and does nothing in the parent. It cannot be queued in the
 * child, where the lock of CPython's queue may be held for ever. */
static void before_any_fork(void)
{
    is_forking_from_main = is_main_thread();
    if (!is_pythons_fork && is_forking_from_main && Py_IsInitialized() && !interp_is_finalizing()) {
        finish_fork_after(0);
    }
}

static void in_any_child(void)
{
    needs_restart = true;
    has_pending_calls &= is_forking_from_main || fork_keeps_pending_calls();
}

static PyObject *before(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing))
{
    is_pythons_fork = true;
    process_pause();
    Py_RETURN_NONE;
}

static PyObject *in_parent(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing))
{
    is_pythons_fork = false;
    if (owed_resume != NULL) {
        *owed_resume = true;
    } else {
        process_resume();
    }
    Py_RETURN_NONE;
}

/* Some releases count the threads, for their warning, only after the hooks have run. */
PyObject *around_fork(const hooked_call *call)
{
    bool is_owed = false;
    bool *outer = owed_resume;
    owed_resume = &is_owed;
    PyObject *result = call_original(call);
    owed_resume = outer;
    if (is_owed) {
        process_resume();
    }
    return result;
}

static bool is_about_to_exec(void)
{
    PyObject *globals = PyEval_GetGlobals();
    PyObject *name = globals != NULL ? PyDict_GetItemString(globals, "__name__") : NULL;
    return name != NULL && PyUnicode_Check(name) &&
           PyUnicode_CompareWithASCIIString(name, "subprocess") == 0;
}

static PyObject *in_child(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing))
{
    is_pythons_fork = false;
    is_queued = false; /* another thread may have been half way through the call */
    if (!is_about_to_exec() && !finish_fork_after(current_frame_address()) &&
        restart_if_needed() < 0) {
        return NULL;
    }
    Py_RETURN_NONE;
}

static PyObject *call_at_any_depth(PyObject *hook, PyObject *const *Py_UNUSED(arguments),
                                   size_t Py_UNUSED(count), PyObject *Py_UNUSED(names))
{
    return PyCFunction_GET_FUNCTION(hook)(NULL, NULL);
}

/* The usual way to call a built-in function raises RecursionError at the limit. */
static PyObject *new_hook(PyMethodDef *method)
{
    PyObject *hook = PyCFunction_New(method, NULL);
    if (hook != NULL) {
        ((PyCFunctionObject *)hook)->vectorcall = call_at_any_depth;
    }
    return hook;
}

PyObject *fork_hooks(PyObject *Py_UNUSED(module), PyObject *callback)
{
    static PyMethodDef hooks[] = {
        {"before", before, METH_NOARGS, NULL},
        {"after_in_parent", in_parent, METH_NOARGS, NULL},
        {"after_in_child", in_child, METH_NOARGS, NULL},
    };
    if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
        return PyDict_New();
    }
    process_install(before_any_fork, in_any_child);
    restart = Py_NewRef(callback); /* an earlier one may belong to an interpreter that has ended */
    return Py_BuildValue("{sNsNsN}", hooks[0].ml_name, new_hook(&hooks[0]), hooks[1].ml_name,
                         new_hook(&hooks[1]), hooks[2].ml_name, new_hook(&hooks[2]));
}

PyObject *catch_up_with_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return restart_if_needed() == 0 ? Py_NewRef(Py_None) : NULL;
}
