/* task_run.c: one run of a task that came through a broker, as a request of its own.
 *
 * A task queue announces a run's start and its end in two calls, so this is not a wrapper as a Job
 * is. If the publisher's message is missing or not valid, the run is a request all the same. */
#include "binding/job_message.h"

#include "base/hash.h"
#include "context/endpoints.h"
#include "interp/greenlet/greenlet_threads.h"
#include "interp/stack/frame_object.h"

typedef struct {
    PyObject_HEAD
    job_context context;
    PyObject *tokens[CONTEXT_VARIABLES];
    running_job running; /* its number is 0 unless it is listed */
    uint64_t thread;
} TaskRun;

/* The worker's own labels stay, and so does its tracer's span, which knows the publisher's too. */
static void set_variables(TaskRun *run)
{
    PyObject **values = run->context.values;
    job_context before;
    job_context_of_variables(&before);
    if (job_context_handle(&before).objects[SPAN_VARIABLE] != 0) {
        Py_CLEAR(values[SPAN_VARIABLE]);
    }
    if (values[LABELS_VARIABLE] != NULL) {
        Py_SETREF(values[LABELS_VARIABLE], labels_changed_by(values[LABELS_VARIABLE]));
        PyErr_Clear();
    }
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        if (values[i] != NULL) {
            run->tokens[i] = PyContextVar_Set(context_variables[i], values[i]);
            PyErr_Clear();
        } else {
            values[i] = Py_XNewRef(before.values[i]);
        }
    }
    job_context_release(&before);
}

static PyObject *task_run_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *name;
    const char *message;
    Py_ssize_t size;
    PyObject *frame;
    if (!PyArg_ParseTuple(args, "Uy#O", &name, &message, &size, &frame)) {
        return NULL;
    }
    TaskRun *run = (TaskRun *)type->tp_alloc(type, 0);
    PyObject *request = run != NULL ? request_begin() : NULL;
    if (request == NULL) {
        Py_XDECREF(run);
        return PyErr_NoMemory();
    }
    char bytes[ENDPOINT_BYTES];
    text endpoint = {bytes, string_to_utf8(name, bytes, sizeof bytes)};
    request_set_endpoint(request, endpoint);
    job_message_read(FOR_BROKER, (text){message, (size_t)size}, &run->context);
    run->context.values[REQUEST_VARIABLE] = request;
    set_variables(run);
    if (PyFrame_Check(frame)) {
        run->thread = current_thread_id();
        /* A hub's greenlets share their thread's clock. */
        bool is_timed = greenlet_threads_find((uint64_t)pthread_self(), run->thread).hub == 0;
        run->running = job_enter(&run->context, frame_object_address(frame),
                                 is_timed ? hash_bytes(endpoint.bytes, endpoint.size) | 1 : 0);
    }
    return (PyObject *)run;
}

static PyObject *task_run_end(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    TaskRun *run = (TaskRun *)self;
    if (run->running.job != 0 && run->thread == current_thread_id()) {
        job_leave(&run->context, &run->running);
        run->running.job = 0;
    }
    request_end(run->context.values[REQUEST_VARIABLE]);
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        if (run->tokens[i] != NULL &&
            PyContextVar_Reset(context_variables[i], run->tokens[i]) < 0) {
            PyErr_Clear();
        }
        Py_CLEAR(run->tokens[i]);
    }
    Py_RETURN_NONE;
}

static void task_run_dealloc(PyObject *self)
{
    TaskRun *run = (TaskRun *)self;
    if (run->running.job != 0) {
        running_jobs_leave(run->thread, run->running.job);
    }
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        Py_XDECREF(run->tokens[i]);
    }
    job_context_release(&run->context);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *prepare(PyObject *Py_UNUSED(type), PyObject *Py_UNUSED(nothing))
{
    return job_messages_prepare() ? Py_NewRef(Py_None) : NULL;
}

static PyObject *message_for_run(PyObject *Py_UNUSED(type), PyObject *Py_UNUSED(nothing))
{
    PyObject *message = job_message_write(FOR_BROKER);
    return message != NULL ? message : PyBytes_FromString("");
}

static PyObject *is_in_request(PyObject *Py_UNUSED(type), PyObject *Py_UNUSED(nothing))
{
    PyObject *request = current_request();
    Py_XDECREF(request);
    return PyBool_FromLong(request != NULL);
}

static PyMethodDef methods[] = {
    {"end", task_run_end, METH_NOARGS, NULL},
    {"prepare", prepare, METH_NOARGS | METH_STATIC, NULL},
    {"message", message_for_run, METH_NOARGS | METH_STATIC, NULL},
    {"is_in_request", is_in_request, METH_NOARGS | METH_STATIC, NULL},
    {0},
};

PyTypeObject TaskRunType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.TaskRun",
    .tp_basicsize = sizeof(TaskRun),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = task_run_new,
    .tp_dealloc = task_run_dealloc,
    .tp_methods = methods,
};
