/* listening.c: opens and closes the control socket. */
#include "binding/binding.h"

#include "control/control.h"
#include "os/error.h"
#include "recorder/process.h"

PyObject *start_listening(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs)
{
    recorder_config config;
    if (!parse_recorder_config(args, kwargs, &config)) {
        return NULL;
    }
    if (config.sampling.cpu_timers) { /* a client's recorder cannot do this, without the GIL */
        process_note_signal_actions((uintptr_t)PyErr_CheckSignals);
    }
    int error;
    Py_BEGIN_ALLOW_THREADS
    error = control_start(&config.sampling);
    Py_END_ALLOW_THREADS
    if (error == 0) {
        Py_RETURN_NONE;
    }
    if (error == ENOTSUP) {
        return PyErr_Format(PyExc_RuntimeError, "a sandbox forbids the calls that a socket needs");
    }
    if (error == ENOPROTOOPT) {
        return PyErr_Format(PyExc_RuntimeError, "this kernel does not say who a client is");
    }
    char cause[CAUSE_TEXT_BYTES];
    return PyErr_Format(PyExc_RuntimeError, "cannot start the socket's thread: %s",
                        describe_errno(error, cause, sizeof cause));
}

PyObject *stop_listening(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    Py_BEGIN_ALLOW_THREADS
    control_stop();
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
