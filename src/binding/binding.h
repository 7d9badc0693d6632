/* binding.h: what the files of the extension module share. */
#pragma once

#include <Python.h>

#include "base/safe_read.h"

extern PyTypeObject RecorderType;
extern PyTypeObject SubmitHookType;
extern PyTypeObject JobType;

/* The module's functions that other files define. _native.pyi describes them. */
PyObject *fork_hooks(PyObject *module, PyObject *callback);
PyObject *catch_up_with_fork(PyObject *module, PyObject *nothing);
PyObject *flush_on_sigterm(PyObject *module, PyObject *on);
PyObject *watch_signal_function(PyObject *module, PyObject *original);
PyObject *followed_by(PyObject *module, PyObject *pair);

/* Opens a reader, and checks once that we read this interpreter right. False with an exception. */
bool open_checked_reader(safe_reader *reader);
