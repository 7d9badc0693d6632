/* binding.h: what the files of the extension module share. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "context/request_context.h"
#include "os/safe_read.h"
#include "recorder/recorder.h"

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

extern PyTypeObject RecorderType;
extern PyTypeObject SubmitHookType;
extern PyTypeObject JobType;
extern PyTypeObject SentJobType;
extern PyTypeObject TaskRunType;
extern PyTypeObject CallerHookType;
extern PyTypeObject CallerType;
extern PyTypeObject SpanType;
extern PyTypeObject RequestType;
extern PyTypeObject RequestHookType;
extern PyTypeObject RequestCoroutineType;
extern PyTypeObject BodyType;
extern PyTypeObject SizedBodyType;
extern PyTypeObject LabelsType;
extern PyTypeObject ScopeType;

/* The module's functions that other files define. _native.pyi describes them. */
PyObject *fork_hooks(PyObject *module, PyObject *callback);
PyObject *catch_up_with_fork(PyObject *module, PyObject *nothing);
PyObject *flush_on_sigterm(PyObject *module, PyObject *on);
PyObject *note_signal_handler(PyObject *module, PyObject *number);
PyObject *hook_builtins(PyObject *module, PyObject *owner);
PyObject *run_exit_step(PyObject *module, PyObject *step);
PyObject *set_summary_command(PyObject *module, PyObject *args);
PyObject *print_summary(PyObject *module, PyObject *nothing);
PyObject *start_listening(PyObject *module, PyObject *args, PyObject *kwargs);
PyObject *stop_listening(PyObject *module, PyObject *nothing);
PyObject *labels(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names);
PyObject *set_trace_context(PyObject *module, PyObject *const *args, Py_ssize_t count,
                            PyObject *names);
PyObject *clear_trace_context(PyObject *module, PyObject *nothing);
PyObject *count_request(PyObject *module, PyObject *args);
PyObject *set_body_aside(PyObject *module, PyObject *is_complete);
PyObject *resume_job(PyObject *module, PyObject *args);
PyObject *become_worker(PyObject *module, PyObject *args);
PyObject *retire_spans(PyObject *module, PyObject *nothing);
PyObject *set_runtime_id(PyObject *module, PyObject *digits);
PyObject *column_sums(PyObject *module, PyObject *args);
PyObject *column_where(PyObject *module, PyObject *args);
PyObject *column_pairs(PyObject *module, PyObject *args);
PyObject *pprof_decode(PyObject *module, PyObject *args);
PyObject *pprof_encode_samples(PyObject *module, PyObject *args);
PyObject *pprof_field_number(PyObject *module, PyObject *args);

/* From the arguments of Recorder, whose strings it borrows. False with an exception set. */
bool parse_recorder_config(PyObject *args, PyObject *kwargs, recorder_config *config);

/* A call of a built-in function that builtin_hooks.c has hooked. */
typedef struct {
    PyObject *original;
    PyObject *const *arguments;
    Py_ssize_t count;
    PyObject *names;
} hooked_call;

PyObject *call_original(const hooked_call *call);
PyObject *around_fork(const hooked_call *call);
_Noreturn void exit_with_summary(int status); /* what os._exit() becomes */

/* Converters for "O&". What they write borrows from the argument. */
int optional_bytes(PyObject *object, void *out);
int datadog_config_from_dict(PyObject *dict, void *out);
int otlp_config_from_dict(PyObject *dict, void *out);
int pyroscope_config_from_dict(PyObject *dict, void *out);

/* Each holds None, or an object of its type. */
extern PyObject *context_variables[ALL_CONTEXT_VARIABLES];
bool context_variables_create(void);
void context_variable_announce(int variable, PyTypeObject *type, size_t offset);

/* A span takes effect at once, and changes to the labels when the block is entered. */
PyObject *scope_of_span(PyObject *span);
PyObject *scope_of_labels(PyObject *changes);
PyObject *labels_changed_by(PyObject *changes);

/* Neither sets the variable. Both return NULL, with no exception, when out of memory. A resumed
 * request is another process's: it labels samples here, and is counted there. */
PyObject *request_begin(void);
PyObject *request_resume(uint64_t id, text endpoint);

/* None of these raises. A request that has no name at its end is not counted. */
void request_set_endpoint(PyObject *request, text name); /* as endpoint_number() takes it */
void request_stop_clock(PyObject *request); /* the response is out, but work for it goes on */
void request_end(PyObject *request);        /* may be repeated; freeing it ends it too */
PyObject *current_request(void);            /* NULL or a new reference; it has not ended */
const request_record *request_record_of(PyObject *request);

/* Between span.c and request.c. A request takes one root span, which must then leave it, once.
 * `name` is a str, or NULL to keep the framework's. */
bool request_join_span(PyObject *request);
void request_leave_span(PyObject *request, uint64_t root_span_id, PyObject *name);
void current_root_span_join(PyObject *request);
void span_refuse_requests(PyObject *span);   /* for a copy of a root that ends in another process */
PyObject *span_take_request(PyObject *span); /* accepts None; NULL or a new reference */

/* NULL, with no exception, when out of memory. */
PyObject *job_new(PyObject *callable, bool borrows_thread);
void job_set_future(PyObject *job, PyObject *future);

/* The origin of the job that this thread is running, and that of the async_to_sync() call that this
 * context belongs to. Each is NULL or a new reference. */
origin *current_job_origin(uint64_t thread);
origin *current_caller_origin(void);

/* Has the interpreter report raised exceptions while any recorder samples them. Never raises. */
void exception_hook_update(void);

enum {
    CAUSE_TEXT_BYTES = 128
};

/* Opens a reader, and checks once that we read this interpreter right. False with an exception. */
bool open_checked_reader(safe_reader *reader);
