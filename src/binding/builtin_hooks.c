/* builtin_hooks.c: hooks on the built-in functions that start or end a process, deal with signals,
 * or need our threads out of the way.
 *
 * The function object is changed in place. So it keeps its identity, name and signature, and the
 * hook also runs for code that imported it earlier, or that saved it before patching it.
 */
#include "binding/binding.h"

#include "interp/current_thread.h"
#include "os/command.h"
#include "os/memory_order.h"
#include "recorder/process.h"
#include "recorder/termination.h"

/* The hook must not be what exceeds the recursion limit. */
PyObject *call_original(const hooked_call *call)
{
    current_thread_extend_recursion(1);
    PyObject *result =
        PyObject_Vectorcall(call->original, call->arguments, (size_t)call->count, call->names);
    current_thread_extend_recursion(-1);
    return result;
}

/* The first parameter's value, if it is sure to be that. */
static PyObject *first_argument(const hooked_call *call, const char *name)
{
    bool is_named = call->count == 0 && call->names != NULL && PyTuple_GET_SIZE(call->names) > 0 &&
                    PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(call->names, 0), name) == 0;
    return call->count > 0 || is_named ? call->arguments[0] : NULL;
}

static PyObject *around_exit(const hooked_call *call)
{
    Py_ssize_t total = call->count + (call->names != NULL ? PyTuple_GET_SIZE(call->names) : 0);
    PyObject *argument = total == 1 ? first_argument(call, "status") : NULL;
    int status;
    if (argument != NULL && PyArg_Parse(argument, "i", &status)) {
        exit_with_summary(status);
    }
    PyErr_Clear();
    return call_original(call); /* which raises the usual error */
}

/* os.execvp() tries each folder of the PATH in turn, and only one of those calls is the ending. */
static bool may_succeed(PyObject *path)
{
    PyObject *bytes = NULL;
    if (path == NULL || !(PyUnicode_Check(path) || PyBytes_Check(path))) {
        return true;
    }
    bool may =
        PyUnicode_FSConverter(path, (void *)&bytes) && command_may_run(PyBytes_AS_STRING(bytes));
    Py_XDECREF(bytes);
    PyErr_Clear();
    return may;
}

static PyObject *around_exec(const hooked_call *call)
{
    if (may_succeed(first_argument(call, "path"))) {
        process_before_exec();
        /* The exec would discard a signal that came meanwhile, and awaits its Python handler. */
        if (PyErr_CheckSignals() < 0) {
            return NULL;
        }
    }
    return call_original(call);
}

/* uvicorn, for one, restores the default action and raises the signal at once. */
static PyObject *around_signal(const hooked_call *call)
{
    int overflow;
    long number = call->count > 0 && PyLong_Check(call->arguments[0])
                      ? PyLong_AsLongAndOverflow(call->arguments[0], &overflow)
                      : 0;
    process_before_signal_action(number);
    PyObject *result = call_original(call);
    process_after_signal_action(number, (uintptr_t)PyErr_CheckSignals);
    if (result != NULL) {
        process_note_signal_action(number);
    }
    return result;
}

/* A thread blocks a signal in order to wait for it, and must not be handed ours. */
static PyObject *around_sigmask(const hooked_call *call)
{
    PyObject *result = call_original(call);
    process_note_signal_mask();
    return result;
}

/* Its mask may have been inherited, or set by C code. */
static PyObject *around_sigwait(const hooked_call *call)
{
    process_note_signal_mask();
    return call_original(call);
}

/* kill(), raise_signal() and their relatives, which would not return from a fatal signal. */
static PyObject *around_kill(const hooked_call *call)
{
    PyObject *result = call_original(call);
    if (result != NULL && PyLong_Check(call->arguments[call->count - 1])) {
        process_note_signal_sent(PyLong_AsLong(call->arguments[call->count - 1]));
    }
    return result;
}

/* In process 1, a SIGTERM with no handler would not have woken it. */
static PyObject *around_pause(const hooked_call *call)
{
    for (;;) {
        unsigned dropped = termination_signals_dropped();
        PyObject *result = call_original(call);
        if (result == NULL || dropped == termination_signals_dropped()) {
            return result;
        }
        Py_DECREF(result);
    }
}

/* ncurses restores the terminal at SIGTERM only if it finds that the signal has no handler. */
static PyObject *around_initscr(const hooked_call *call)
{
    bool was_on = process_flush_on_sigterm(false);
    PyObject *result = call_original(call);
    process_flush_on_sigterm(was_on);
    return result;
}

static PyObject *around_spawn(const hooked_call *call)
{
    process_yield_to_ending();
    return call_original(call);
}

/* The C library has every thread change its user, and aborts unless all get the same result. Ours
 * are sure to if they do not exist. */
static PyObject *without_our_threads(const hooked_call *call)
{
    process_pause();
    PyObject *result = call_original(call);
    process_resume();
    return result;
}

static bool has_failed_for_threads(void)
{
    PyObject *error[3];
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    PyErr_NormalizeException(&error[0], &error[1], &error[2]);
    PyObject *number = PyErr_GivenExceptionMatches(error[0], PyExc_OSError)
                           ? ((PyOSErrorObject *)error[1])->myerrno
                           : NULL;
    long code = number != NULL && PyLong_Check(number) ? PyLong_AsLong(number) : 0;
    PyErr_Restore(error[0], error[1], error[2]);
    return code == EINVAL || code == EUSERS;
}

/* Some namespaces need a process with one thread. For the others, ours had better stay where they
 * are: a new one may have no network, or allow no new thread. Hence also the flush. */
static PyObject *around_namespace(const hooked_call *call)
{
    PyObject *result = call_original(call);
    if (result != NULL || !has_failed_for_threads()) {
        return result;
    }
    PyErr_Clear();
    recorders_flush_for_ending();
    return without_our_threads(call);
}

#define HOOKS(X)                                                                                   \
    X(_exit, around_exit)                                                                          \
    X(execv, around_exec)                                                                          \
    X(execve, around_exec)                                                                         \
    X(fork, around_fork)                                                                           \
    X(forkpty, around_fork)                                                                        \
    X(fork_exec, around_spawn)                                                                     \
    X(posix_spawn, around_spawn)                                                                   \
    X(posix_spawnp, around_spawn)                                                                  \
    X(system, around_spawn)                                                                        \
    X(kill, around_kill)                                                                           \
    X(killpg, around_kill)                                                                         \
    X(raise_signal, around_kill)                                                                   \
    X(pthread_kill, around_kill)                                                                   \
    X(pause, around_pause)                                                                         \
    X(initscr, around_initscr)                                                                     \
    X(signal, around_signal)                                                                       \
    X(pthread_sigmask, around_sigmask)                                                             \
    X(sigwait, around_sigwait)                                                                     \
    X(sigwaitinfo, around_sigwait)                                                                 \
    X(sigtimedwait, around_sigwait)                                                                \
    X(sigpending, around_sigwait)                                                                  \
    X(setuid, without_our_threads)                                                                 \
    X(seteuid, without_our_threads)                                                                \
    X(setreuid, without_our_threads)                                                               \
    X(setresuid, without_our_threads)                                                              \
    X(setgid, without_our_threads)                                                                 \
    X(setegid, without_our_threads)                                                                \
    X(setregid, without_our_threads)                                                               \
    X(setresgid, without_our_threads)                                                              \
    X(setgroups, without_our_threads)                                                              \
    X(initgroups, without_our_threads)                                                             \
    X(unshare, around_namespace)                                                                   \
    X(setns, around_namespace)

/* A C function is not told which object it was called through, so each needs its own. */
#define DEFINE_ENTRY(name, around)                                                                 \
    static PyObject *original_of_##name;                                                           \
    static PyObject *entry_of_##name(PyObject *Py_UNUSED(module), PyObject *const *arguments,      \
                                     Py_ssize_t count, PyObject *names)                            \
    {                                                                                              \
        order_loads();                                                                             \
        return around(&(hooked_call){original_of_##name, arguments, count, names});                \
    }

HOOKS(DEFINE_ENTRY)

#define ROW(name, around)                                                                          \
    {{#name, AS_METHOD(entry_of_##name), METH_FASTCALL | METH_KEYWORDS, NULL},                     \
     &original_of_##name,                                                                          \
     NULL},

typedef struct {
    PyMethodDef method;
    PyObject **original;
    PyObject *target; /* kept alive, so that its address identifies it */
} hook;

static hook hooks[] = {HOOKS(ROW)};

static int install(hook *row, PyCFunctionObject *function)
{
    row->method.ml_doc = function->m_ml->ml_doc;
    PyObject *original = PyCFunction_NewEx(function->m_ml, function->m_self, function->m_module);
    PyObject *model = original != NULL ? PyCFunction_New(&row->method, NULL) : NULL;
    if (model == NULL) {
        Py_XDECREF(original);
        return -1;
    }
    /* Any earlier values belong to an interpreter that has ended. */
    *row->original = original;
    row->target = Py_NewRef(function);
    order_stores(); /* without a GIL, another thread may call the function at any moment */
    function->m_ml = &row->method;
    function->vectorcall = ((PyCFunctionObject *)model)->vectorcall;
    Py_DECREF(model);
    return 0;
}

PyObject *hook_builtins(PyObject *Py_UNUSED(module), PyObject *owner)
{
    PyObject *members = PyModule_GetDict(owner);
    for (size_t i = 0; members != NULL && i < sizeof hooks / sizeof *hooks; i++) {
        PyObject *found = PyDict_GetItemString(members, hooks[i].method.ml_name);
        if (found != NULL && found != hooks[i].target && PyCFunction_CheckExact(found) &&
            PyCFunction_GET_SELF(found) == owner &&
            install(&hooks[i], (PyCFunctionObject *)found) < 0) {
            return NULL;
        }
    }
    return members != NULL ? Py_NewRef(Py_None) : NULL;
}
