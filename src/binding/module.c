/* module.c: the extension module, and its plain functions. */
#include "binding/binding.h"

#include "base/log.h"
#include "binding/exchange.h"
#include "events/cpu_events.h"
#include "interp/gc_watch.h"
#include "interp/libraries.h"
#include "interp/module_slots.h"
#include "interp/self_check.h"
#include "interp/thread_names.h"
#include "os/error.h"
#include "profile/sample_types.h"

bool open_checked_reader(safe_reader *reader)
{
    if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
        PyErr_SetString(PyExc_RuntimeError, "only the main interpreter can be profiled");
        return false;
    }
    if (!safe_reader_open(reader)) {
        char vm_cause[CAUSE_TEXT_BYTES];
        char mem_cause[CAUSE_TEXT_BYTES];
        PyErr_Format(PyExc_RuntimeError,
                     "this process may not read its own memory: process_vm_readv is refused (%s), "
                     "and so is /proc/self/mem (%s)",
                     describe_errno(reader->vm_errno, vm_cause, sizeof vm_cause),
                     describe_errno(reader->mem_errno, mem_cause, sizeof mem_cause));
        safe_reader_close(reader);
        return false;
    }
    const char *problem = interp_prepare(reader);
    if (problem != NULL) {
        PyErr_Format(PyExc_RuntimeError, "this build of CPython is not supported: cannot find %s",
                     problem);
        safe_reader_close(reader);
    }
    return problem == NULL;
}

static PyObject *check_interpreter(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    safe_reader reader;
    if (!open_checked_reader(&reader)) {
        return NULL;
    }
    safe_reader_close(&reader);
    Py_RETURN_NONE;
}

static PyObject *find_timer_obstacle(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    safe_reader reader;
    if (!open_checked_reader(&reader)) {
        return NULL;
    }
    timer_obstacle obstacle = cpu_events_find_obstacle(&reader);
    safe_reader_close(&reader);
    return PyUnicode_FromString(timer_obstacle_text(obstacle));
}

typedef const char *(*learner)(snapshot *snap, PyObject *arguments);

/* Returns None, or the name of what was not found. */
static PyObject *learn(learner function, PyObject *arguments)
{
    safe_reader reader;
    if (!open_checked_reader(&reader)) {
        return NULL;
    }
    snapshot *snap = snapshot_new(&reader);
    const char *missing = snap != NULL ? function(snap, arguments) : "memory for a snapshot";
    snapshot_free(snap);
    safe_reader_close(&reader);
    return PyErr_Occurred() ? NULL : Py_BuildValue("z", missing);
}

static const char *learn_names(snapshot *snap, PyObject *arguments)
{
    PyObject *globals;
    PyObject *bootstrap;
    PyObject *thread;
    PyObject *name;
    return PyArg_ParseTuple(arguments, "O!OOO", &PyDict_Type, &globals, &bootstrap, &thread,
                            &name) &&
                   thread_names_learn(snap, globals, bootstrap, thread, name)
               ? NULL
               : "a thread's name";
}

static PyObject *learn_threading(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    return learn(learn_names, arguments);
}

static PyObject *learn_layout(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    return learn(library_layout_learn, arguments);
}

static PyObject *note_collection(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                 Py_ssize_t count)
{
    gc_watch_set_collecting(count > 0 && PyUnicode_Check(arguments[0]) &&
                            PyUnicode_GET_LENGTH(arguments[0]) == sizeof "start" - 1);
    Py_RETURN_NONE;
}

static PyObject *set_log_level(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int level;
    if (!PyArg_ParseTuple(arguments, "i", &level)) {
        return NULL;
    }
    log_set_level((log_level)level);
    Py_RETURN_NONE;
}

static PyObject *write_log(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int level;
    const char *message;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "iy#", &level, &message, &size)) {
        return NULL;
    }
    log_message((log_level)level, NULL, "%s", message);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"check_interpreter", check_interpreter, METH_NOARGS, NULL},
    {"find_timer_obstacle", find_timer_obstacle, METH_NOARGS, NULL},
    {"learn_threading", learn_threading, METH_VARARGS, NULL},
    {"learn_layout", learn_layout, METH_VARARGS, NULL},
    {"note_collection", AS_METHOD(note_collection), METH_FASTCALL, NULL},
    {"labels", AS_METHOD(labels), METH_FASTCALL | METH_KEYWORDS,
     "labels($module, mapping=None, /, **values)\n--\n\n"
     "A context manager that labels the samples of this task, its children and its jobs.\n\n"
     "Values are stored as strings. Inner labels beat outer ones, and None removes one."},
    {"set_trace_context", AS_METHOD(set_trace_context), METH_FASTCALL | METH_KEYWORDS,
     "set_trace_context($module, /, trace_id, span_id, local_root_span_id=None)\n--\n\n"
     "Ties the samples of this task, its children and its jobs to a span. Ids are ints or hex.\n\n"
     "Used in a `with` statement, it brings back the span before it at the end of the block."},
    {"clear_trace_context", clear_trace_context, METH_NOARGS,
     "clear_trace_context($module, /)\n--\n\nTies this task's samples to no span from here on."},
    {"count_request", count_request, METH_VARARGS, NULL},
    {"set_body_aside", set_body_aside, METH_O, NULL},
    {"resume_job", resume_job, METH_VARARGS, NULL},
    {"become_worker", become_worker, METH_VARARGS, NULL},
    {"retire_spans", retire_spans, METH_NOARGS, NULL},
    {"set_runtime_id", set_runtime_id, METH_O, NULL},
    {"fork_hooks", fork_hooks, METH_O, NULL},
    {"catch_up_with_fork", catch_up_with_fork, METH_NOARGS, NULL},
    {"flush_on_sigterm", flush_on_sigterm, METH_O, NULL},
    {"note_signal_handler", note_signal_handler, METH_O, NULL},
    {"hook_builtins", hook_builtins, METH_O, NULL},
    {"run_exit_step", run_exit_step, METH_O, NULL},
    {"set_summary_command", set_summary_command, METH_VARARGS, NULL},
    {"print_summary", print_summary, METH_NOARGS, NULL},
    {"start_listening", AS_METHOD(start_listening), METH_VARARGS | METH_KEYWORDS, NULL},
    {"stop_listening", stop_listening, METH_NOARGS, NULL},
    {"column_sums", column_sums, METH_VARARGS, NULL},
    {"column_where", column_where, METH_VARARGS, NULL},
    {"column_pairs", column_pairs, METH_VARARGS, NULL},
    {"pprof_decode", pprof_decode, METH_VARARGS, NULL},
    {"pprof_encode_samples", pprof_encode_samples, METH_VARARGS, NULL},
    {"pprof_field_number", pprof_field_number, METH_VARARGS, NULL},
    {"set_log_level", set_log_level, METH_VARARGS, NULL},
    {"log", write_log, METH_VARARGS, NULL},
    {0},
};

static int add_sample_types(PyObject *module)
{
    PyObject *rows = PyTuple_New(SAMPLE_TYPE_COUNT);
    for (int id = 0; rows != NULL && id < SAMPLE_TYPE_COUNT; id++) {
        const sample_type *type = &SAMPLE_TYPES[id];
        PyObject *row = Py_BuildValue("sssN", type->name, type->unit, type->title,
                                      PyBool_FromLong(type->is_snapshot));
        if (row == NULL || PyTuple_SetItem(rows, id, row) < 0) {
            Py_CLEAR(rows);
        }
    }
    int status = PyModule_AddObjectRef(module, "SAMPLE_TYPES", rows);
    Py_XDECREF(rows);
    return status;
}

static int fill_module(PyObject *module)
{
    PyTypeObject *types[] = {
        &RecorderType,   &SubmitHookType, &JobType,    &SentJobType,     &TaskRunType,
        &CallerHookType, &CallerType,     &SpanType,   &RequestHookType, &RequestCoroutineType,
        &BodyType,       &SizedBodyType,  &LabelsType, &ScopeType,       &RequestType};
    for (size_t i = 0; i < sizeof types / sizeof(PyTypeObject *); i++) {
        if (PyModule_AddType(module, types[i]) < 0) {
            return -1;
        }
    }
    if (add_sample_types(module) < 0 || !context_variables_create() || !exchanges_prepare() ||
        PyModule_AddObjectRef(module, "SPAN", context_variables[SPAN_VARIABLE]) < 0 ||
        PyModule_AddObjectRef(module, "REQUEST", context_variables[REQUEST_VARIABLE]) < 0) {
        return -1;
    }
    return PyModule_AddObjectRef(module, "NEEDS_GC_CALLBACK",
                                 gc_watch_needs_callback() ? Py_True : Py_False);
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, (void *)fill_module},
    SLOT_MAIN_INTERPRETER_ONLY,
    SLOT_NEEDS_NO_GIL,
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "ddprof_native._native",
    .m_methods = functions,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__native(void) /* NOLINT(misc-use-internal-linkage): the loader calls it */
{
    return PyModuleDef_Init(&definition);
}
