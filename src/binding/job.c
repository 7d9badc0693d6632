/* job.c: stands in for a callable that is sent to a pool, and carries its submitter along: the
 * task, its stack, its span and its labels. Whatever goes wrong in here, the callable still runs.
 */
#include "binding/binding.h"

#include "binding/proxy.h"
#include "context/job_origin.h"
#include "context/queued_jobs.h"
#include "context/running_jobs.h"

typedef struct {
    Proxy proxy;
    origin *from;
    uint64_t submitter; /* its thread */
    queue_ticket ticket;
    PyObject *carried[CONTEXT_VARIABLES]; /* ours, which refer to nothing of the application's */
} Job;

static PyObject *value_of(PyObject *variable)
{
    PyObject *value = NULL;
    PyContextVar_Get(variable, NULL, &value);
    if (value == Py_None) {
        Py_CLEAR(value);
    }
    return value;
}

/* Leaves the variable alone if it can, so that a program which uses neither never meets them. */
static void assign(PyObject *variable, PyObject *value)
{
    PyObject *current = value_of(variable);
    if (current != value) {
        PyObject *type;
        PyObject *error;
        PyObject *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        Py_XDECREF(PyContextVar_Set(variable, value != NULL ? value : Py_None));
        PyErr_Restore(type, error, traceback);
    }
    Py_XDECREF(current);
}

static PyObject *job_call(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    Job *job = (Job *)self;
    uint64_t thread = current_thread_id();
    queued_jobs_remove(&job->ticket);

    /* A worker has nothing of its own to go back to: what it holds was left by an earlier job, or
     * inherited from whoever made the pool start it. */
    PyObject *afterwards[CONTEXT_VARIABLES];
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        afterwards[i] = thread == job->submitter ? value_of(context_variables[i]) : NULL;
        assign(context_variables[i], job->carried[i]);
    }
    uint64_t number = running_jobs_enter(thread, current_frame_address(), (uintptr_t)job->from,
                                         job->from != NULL ? job->from->hash : 0);

    PyObject *result = PyObject_Vectorcall(job->proxy.wrapped, args, count, names);

    running_jobs_leave(thread, number);
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        assign(context_variables[i], afterwards[i]);
        Py_XDECREF(afterwards[i]);
    }
    return result;
}

/* That of the job which this thread is running. It is alive, as that job has not returned. */
static origin *inherited_origin(uint64_t thread)
{
    job_list list;
    running_jobs_read(thread, &list);
    running_job innermost = {0};
    for (size_t i = 0; i < list.count; i++) {
        if (list.links[i].job > innermost.job && current_stack_has_frame(list.links[i].frame)) {
            innermost = list.links[i];
        }
    }
    return origin_retain((origin *)innermost.origin);
}

static origin *current_origin(uint64_t thread)
{
    short_name name;
    uintptr_t task = current_task_address(&name);
    if (task == 0) {
        return inherited_origin(thread);
    }
    frame_position frames[MAX_ORIGIN_FRAMES];
    size_t depth = current_task_frames(task, frames, MAX_ORIGIN_FRAMES);
    return origin_new(task, name_text(&name), frames, depth);
}

PyObject *job_new(PyObject *callable)
{
    Job *job = (Job *)proxy_new(&JobType, callable, job_call);
    if (job == NULL) {
        PyErr_Clear();
        return NULL;
    }
    job->submitter = current_thread_id();
    job->from = current_origin(job->submitter);
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        job->carried[i] = value_of(context_variables[i]);
    }
    return (PyObject *)job;
}

void job_note_future(PyObject *job, PyObject *future)
{
    if (((Job *)job)->from != NULL) {
        queued_jobs_add(&((Job *)job)->ticket, (uintptr_t)future);
    }
}

static void job_dealloc(PyObject *self)
{
    Job *job = (Job *)self;
    queued_jobs_remove(&job->ticket);
    origin_release(job->from);
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        Py_XDECREF(job->carried[i]);
    }
    proxy_dealloc(self);
}

/* A wrapper under ours may send its callable to another process, or copy it. */
static PyObject *job_reduce(PyObject *self, PyObject *Py_UNUSED(protocol))
{
    PyObject *operators = PyImport_ImportModule("_operator");
    PyObject *first = operators != NULL ? PyObject_GetAttrString(operators, "getitem") : NULL;
    Py_XDECREF(operators);
    return first != NULL ? Py_BuildValue("N((O)i)", first, ((Proxy *)self)->wrapped, 0) : NULL;
}

static PyMethodDef methods[] = {
    {"__reduce_ex__", job_reduce, METH_O, NULL},
    {0},
};

PyTypeObject JobType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Job",
    .tp_basicsize = sizeof(Job),
    .tp_dealloc = job_dealloc,
    .tp_methods = methods,
    PROXY_SLOTS,
};
