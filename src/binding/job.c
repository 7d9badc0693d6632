/* job.c: wraps a callable that is submitted to a pool, and carries the submitter's task, stack,
 * span, labels and request to the worker. If anything in here fails, the callable still runs. */
#include "binding/job.h"

#include "base/hash.h"
#include "binding/proxy.h"
#include "context/ended_jobs.h"
#include "context/job_origin.h"
#include "context/queued_jobs.h"
#include "context/worker_root.h"
#include "os/clock.h"

enum {
    KEPT_JOBS = 128
};

typedef struct {
    Proxy proxy;
    job_context context;
    uint64_t submitter;  /* the thread's id, or 0 if it is another process's */
    bool borrows_thread; /* it runs on a thread of the application's, which has its own context */
    queue_ticket ticket;
} Job;

static PyObject *get_variable(int variable)
{
    PyObject *value = NULL;
    PyContextVar_Get(context_variables[variable], NULL, &value);
    if (value == Py_None) {
        Py_CLEAR(value);
    }
    return value;
}

/* Sets it only if the value differs, so a program with no spans or labels never sees it. */
void context_variable_set(int variable, PyObject *value)
{
    PyObject *current = get_variable(variable);
    if (current != value) {
        PyObject *type;
        PyObject *error;
        PyObject *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        Py_XDECREF(PyContextVar_Set(context_variables[variable], value != NULL ? value : Py_None));
        PyErr_Restore(type, error, traceback);
    }
    Py_XDECREF(current);
}

/* The same for jobs that run the same code, as far as that is cheap to tell. */
static uint64_t kind_of(const Job *job)
{
    PyObject *callable = job->proxy.wrapped;
    callable = PyMethod_Check(callable) ? PyMethod_GET_FUNCTION(callable) : callable;
    uintptr_t code = PyFunction_Check(callable)    ? (uintptr_t)PyFunction_GET_CODE(callable)
                     : PyCFunction_Check(callable) ? (uintptr_t)PyCFunction_GET_FUNCTION(callable)
                                                   : (uintptr_t)Py_TYPE(callable);
    const origin *from = job->context.from;
    return hash_mix(from != NULL ? from->frames_hash : 0, code) | 1;
}

void job_context_of_variables(job_context *out)
{
    out->from = NULL;
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        out->values[i] = get_variable(i);
    }
}

void job_context_release(job_context *context)
{
    origin_release(context->from);
    context->from = NULL;
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        Py_CLEAR(context->values[i]);
    }
}

request_handle job_context_handle(const job_context *context)
{
    uintptr_t values[CONTEXT_VARIABLES];
    uintptr_t types[CONTEXT_VARIABLES];
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        PyObject *value = context->values[i];
        values[i] = (uintptr_t)value;
        types[i] = value != NULL ? (uintptr_t)Py_TYPE(value) : 0;
    }
    return request_handle_of(values, types);
}

/* A sampler reads an ended job's origin, span and labels at its next tick, by when the request is
 * often over. So those of the latest jobs are kept. */
static void keep_for_sampler(const job_context *context)
{
    static struct {
        _Atomic(origin *) submitted_from;
        _Atomic(PyObject *) context_values[CONTEXT_VARIABLES];
    } kept[KEPT_JOBS];
    static _Atomic size_t count;
    size_t oldest = count++ % KEPT_JOBS;
    origin *from = origin_retain(context->from);
    origin_release(atomic_exchange(&kept[oldest].submitted_from, from));
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        PyObject *value = Py_XNewRef(context->values[i]);
        value = atomic_exchange(&kept[oldest].context_values[i], value);
        Py_XDECREF(value);
    }
}

running_job job_enter(const job_context *context, uintptr_t frame, uint64_t kind)
{
    uint64_t thread = current_thread_id();
    const origin *from = context->from;
    running_job running = {
        .frame = frame, .origin = (uintptr_t)from, .origin_hash = from != NULL ? from->hash : 0};
    job_list outer;
    running_jobs_read(thread, &outer);
    if (kind != 0 && outer.count == 0) {
        running.request = job_context_handle(context);
        uint64_t submitter = from != NULL ? from->hash : thread;
        running.group = (job_group){kind, hash_mix(submitter, running.request.hash)};
        running.cpu_at_start_ns = clock_own_cpu_ns();
    }
    running.job = running_jobs_enter(thread, &running);
    return running;
}

static bool is_listed(uint64_t thread, uint64_t number)
{
    job_list list;
    running_jobs_read(thread, &list);
    return timed_job_of(&list).job == number;
}

void job_leave(const job_context *context, const running_job *running)
{
    uint64_t thread = current_thread_id();
    /* A sampler must find the job in one place or the other. In the child of a fork it is in
     * neither, and its samples were its thread's. */
    if (running->group.kind != 0 && is_listed(thread, running->job)) {
        ended_jobs_add(
            &(ended_job){*running, current_thread_address(), thread, clock_own_cpu_ns()});
        keep_for_sampler(context);
    }
    running_jobs_leave(thread, running->job);
}

static PyObject *job_call(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    Job *job = (Job *)self;
    uint64_t thread = current_thread_id();
    queued_jobs_remove(&job->ticket);

    /* On a worker, clear the variables afterwards instead of restoring them: their old values were
     * left by an earlier job, or inherited from the code that made the pool start the worker. */
    bool is_on_worker = thread != job->submitter && !job->borrows_thread;
    PyObject *to_restore[CONTEXT_VARIABLES];
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        to_restore[i] = is_on_worker ? NULL : get_variable(i);
        context_variable_set(i, job->context.values[i]);
    }
    /* Under gevent a job shares its thread, and so its clock, with the submitter and other jobs. */
    running_job running = job_enter(&job->context, current_frame_address(),
                                    thread != job->submitter ? kind_of(job) : 0);

    PyObject *result = PyObject_Vectorcall(job->proxy.wrapped, args, count, names);

    job_leave(&job->context, &running);
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        context_variable_set(i, to_restore[i]);
        Py_XDECREF(to_restore[i]);
    }
    return result;
}

/* The origin is valid, as its job has not returned. */
origin *current_job_origin(uint64_t thread)
{
    job_list list;
    running_jobs_read(thread, &list);
    running_job innermost = {0};
    for (size_t i = 0; i < list.count; i++) {
        if (list.jobs[i].job > innermost.job &&
            current_stack_has_frame(list.jobs[i].frame, MAX_HOOK_WALK)) {
            innermost = list.jobs[i];
        }
    }
    return origin_retain((origin *)innermost.origin);
}

static origin *current_origin(uint64_t thread)
{
    current_task task;
    if (!submitting_task_find(&task)) {
        return current_job_origin(thread);
    }
    frame_position frames[MAX_ORIGIN_FRAMES];
    size_t depth = current_task_frames(&task, frames, MAX_ORIGIN_FRAMES);
    origin *caller = current_caller_origin();
    origin *from = origin_new(task.address, name_text(&task.name), frames, depth, caller);
    origin_release(caller);
    return from;
}

PyObject *job_new(PyObject *callable, bool borrows_thread)
{
    Job *job = (Job *)proxy_new(&JobType, callable, job_call);
    if (job == NULL) {
        PyErr_Clear();
        return NULL;
    }
    job->submitter = current_thread_id();
    job->borrows_thread = borrows_thread;
    job_context_of_variables(&job->context);
    job->context.from = current_origin(job->submitter);
    return (PyObject *)job;
}

PyObject *job_of_context(PyObject *callable, job_context *context)
{
    Job *job = (Job *)proxy_new(&JobType, callable, job_call);
    if (job == NULL) {
        PyErr_Clear();
        job_context_release(context);
        return NULL;
    }
    job->borrows_thread = true; /* the process's main one */
    job->context = *context;
    return (PyObject *)job;
}

void job_set_future(PyObject *job, PyObject *future)
{
    if (((Job *)job)->context.from != NULL) {
        queued_jobs_add(&((Job *)job)->ticket, (uintptr_t)future);
    }
}

static void job_dealloc(PyObject *self)
{
    Job *job = (Job *)self;
    queued_jobs_remove(&job->ticket);
    job_context_release(&job->context);
    proxy_dealloc(self);
}

/* Another library's wrapper of submit() may pickle or copy the job. It gets the plain callable. */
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
