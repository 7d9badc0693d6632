/* process_job.c: takes a job's origin to a process pool's worker.
 *
 * The pickle names nothing of ours, as a failed import in a worker would break the whole pool. It
 * looks for resume_job() where a running profiler has left it, and otherwise gives the plain
 * callable. If anything in here fails, the callable still runs. */
#include "binding/job_message.h"

#include "binding/proxy.h"
#include "context/worker_root.h"
#include "interp/stack/frame_object.h"

typedef struct {
    Proxy proxy;
    PyObject *message;
    PyObject *resumer;
} SentJob;

static bool is_local_function(PyObject *callable)
{
    PyObject *name =
        PyFunction_Check(callable) ? ((PyFunctionObject *)callable)->func_qualname : NULL;
    return name != NULL && PyUnicode_FindChar(name, '<', 0, PyUnicode_GET_LENGTH(name), 1) >= 0;
}

/* From 3.14 a pickling error lists the objects around its cause, and ours would be among them.
 * Executor.map() makes its callable the first argument of a partial. */
static bool is_sure_not_to_pickle(PyObject *callable)
{
    if (strcmp(Py_TYPE(callable)->tp_name, "functools.partial") != 0) {
        return is_local_function(callable);
    }
    PyObject *function = PyObject_GetAttrString(callable, "func");
    PyObject *arguments = function != NULL ? PyObject_GetAttrString(callable, "args") : NULL;
    bool is_sure =
        arguments != NULL && PyTuple_Check(arguments) &&
        (is_local_function(function) ||
         (PyTuple_GET_SIZE(arguments) > 0 && is_local_function(PyTuple_GET_ITEM(arguments, 0))));
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    PyErr_Clear();
    return is_sure;
}

/* For a subclass of a pool that runs its jobs without pickling them. */
static PyObject *sent_job_call(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    return PyObject_Vectorcall(((Proxy *)self)->wrapped, args, count, names);
}

PyObject *sent_job_new(PyObject *callable, PyObject *resumer)
{
    PyObject *message = is_sure_not_to_pickle(callable) ? NULL : job_message_write(FOR_POOL);
    SentJob *job =
        message != NULL ? (SentJob *)proxy_new(&SentJobType, callable, sent_job_call) : NULL;
    if (job == NULL) {
        Py_XDECREF(message);
        PyErr_Clear();
        return NULL;
    }
    job->message = message;
    job->resumer = Py_NewRef(resumer);
    return (PyObject *)job;
}

static void sent_job_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_DECREF(((SentJob *)self)->message);
    Py_DECREF(((SentJob *)self)->resumer);
    proxy_dealloc(self);
}

static PyObject *sent_job_reduce(PyObject *self, PyObject *Py_UNUSED(protocol))
{
    const SentJob *job = (SentJob *)self;
    /* The message has no attribute of that name, so getattr() gives its third argument. */
    return Py_BuildValue("O(OsO)", job->resumer, job->message, "", job->proxy.wrapped);
}

static PyMethodDef methods[] = {
    {"__reduce_ex__", sent_job_reduce, METH_O, NULL},
    {0},
};

/* cloudpickle would take it for a function that has no name, and send a copy of its globals. */
static PyObject *sent_job_class(PyObject *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(Py_TYPE(self));
}

static PyGetSetDef properties[] = {
    {"__class__", sent_job_class, NULL, NULL, NULL},
    {0},
};

PyTypeObject SentJobType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.SentJob",
    .tp_basicsize = sizeof(SentJob),
    .tp_dealloc = sent_job_dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
    PROXY_SLOTS,
};

PyObject *resume_job(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *callable;
    PyObject *message;
    PyObject *name;
    if (!PyArg_ParseTuple(args, "SOO", &message, &name, &callable)) {
        return NULL;
    }
    job_context context;
    text bytes = {PyBytes_AS_STRING(message), (size_t)PyBytes_GET_SIZE(message)};
    PyObject *job = PyCallable_Check(callable) && job_message_read(FOR_POOL, bytes, &context)
                        ? job_of_context(callable, &context)
                        : NULL;
    return job != NULL ? job : Py_NewRef(callable);
}

PyObject *become_worker(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *frame;
    if (!PyArg_ParseTuple(args, "O!", &PyFrame_Type, &frame)) {
        return NULL;
    }
    PyCodeObject *code = PyFrame_GetCode((PyFrameObject *)frame);
    worker_root_set(frame_object_address(frame), (uintptr_t)code);
    Py_DECREF(code);
    for (int i = 0; i < ALL_CONTEXT_VARIABLES; i++) {
        context_variable_set(i, NULL);
    }
    Py_RETURN_NONE;
}
