/* exit_hooks.c: what Python runs as the process ends, and the summary that `run` then prints. */
#include "binding/binding.h"

#include "base/log.h"
#include "os/command.h"
#include "os/error.h"
#include "os/self.h"
#include "os/sigint.h"
#include "recorder/process.h"

/* These are set once, at start-up. */
static char **summary_words;
static char **summary_environment;
static _Atomic int32_t summary_due_in; /* a process id, until it has been printed */

PyObject *flush_on_sigterm(PyObject *Py_UNUSED(module), PyObject *on)
{
    process_flush_on_sigterm(on == Py_True);
    Py_RETURN_NONE;
}

PyObject *note_signal_handler(PyObject *Py_UNUSED(module), PyObject *number)
{
    process_note_signal_action(PyLong_AsLong(number));
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *run_exit_step(PyObject *Py_UNUSED(module), PyObject *step)
{
    ending_guard guard = process_begin_ending();
    PyObject *result = PyObject_CallNoArgs(step);
    process_leave_ending(&guard);
    /* A signal handler's KeyboardInterrupt or SystemExit asks for what is happening anyway. */
    if (result == NULL && !PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        Py_RETURN_NONE;
    }
    return result;
}

/* The strings stay in the tuple of bytes, which is kept for good. NULL with an exception. */
static char **list_of(PyObject *tuple)
{
    char **list = (char **)PyMem_RawCalloc((size_t)PyTuple_GET_SIZE(tuple) + 1, sizeof *list);
    if (list == NULL) {
        PyErr_NoMemory();
        return NULL;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(tuple, i), &list[i], NULL) < 0) {
            PyMem_RawFree((void *)list);
            return NULL;
        }
    }
    Py_INCREF(tuple);
    return list;
}

PyObject *set_summary_command(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *words;
    PyObject *environment;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &words, &PyTuple_Type, &environment)) {
        return NULL;
    }
    summary_words = list_of(words);
    summary_environment = summary_words != NULL ? list_of(environment) : NULL;
    if (summary_environment == NULL) {
        return NULL;
    }
    summary_due_in = process_id();
    Py_RETURN_NONE;
}

static bool was_interrupted(void)
{
    return sigint_seen_at_ns() != 0;
}

/* In a child process, so that the exit status stays the application's whatever happens to it. */
static void print_summary_once(void)
{
    int32_t pid = process_id();
    if (!atomic_compare_exchange_strong(&summary_due_in, &pid, 0) || was_interrupted()) {
        return;
    }
    int error = command_run(summary_words, summary_environment, was_interrupted);
    if (error != 0) {
        char cause[CAUSE_TEXT_BYTES];
        log_message(LOG_ERROR, NULL, "no summary of the profile: %s",
                    describe_errno(error, cause, sizeof cause));
    }
}

PyObject *print_summary(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    print_summary_once();
    Py_RETURN_NONE;
}

void exit_with_summary(int status)
{
    process_exit_now(status, summary_due_in == process_id() ? print_summary_once : NULL);
}
