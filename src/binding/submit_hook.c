/* submit_hook.c: stands in for a pool's submit method, and for the callable that it is given.
 *
 * Both are C objects, so they add no frame to a stack or a traceback. Both pass for what they wrap:
 * attributes, __class__ and repr are the original's. Whatever goes wrong in here, the job is still
 * submitted, only without its origin.
 */
#include "binding/binding.h"

#include "interp/live.h"
#include "sampler/origin.h"
#include "sampler/origin_map.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *wrapped;
} Proxy;

typedef struct {
    Proxy proxy;
    origin *from;
} Job;

typedef struct {
    Proxy proxy;
    char is_active;
} SubmitHook;

static int proxy_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Proxy *)self)->wrapped);
    return 0;
}

static void proxy_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_DECREF(((Proxy *)self)->wrapped);
    PyObject_GC_Del(self);
}

static PyObject *proxy_repr(PyObject *self)
{
    return PyObject_Repr(((Proxy *)self)->wrapped);
}

static PyObject *proxy_getattro(PyObject *self, PyObject *name)
{
    PyObject *wrapped = ((Proxy *)self)->wrapped;
    if (PyUnicode_CompareWithASCIIString(name, "__wrapped__") == 0) {
        return Py_NewRef(wrapped);
    }
    bool is_own =
        PyUnicode_CompareWithASCIIString(name, "__call__") == 0 ||
        (Py_IS_TYPE(self, &SubmitHookType) && PyDict_Contains(SubmitHookType.tp_dict, name) == 1 &&
         PyUnicode_CompareWithASCIIString(name, "__doc__") != 0);
    return is_own ? PyObject_GenericGetAttr(self, name) : PyObject_GetAttr(wrapped, name);
}

static PyObject *job_call(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    Job *job = (Job *)self;
    uint64_t thread = live_thread_id();
    uint64_t number = origin_map_enter(thread, live_frame(), (uintptr_t)job->from, job->from->hash);
    PyObject *result = PyObject_Vectorcall(job->proxy.wrapped, args, count, names);
    origin_map_leave(thread, number);
    return result;
}

static void job_dealloc(PyObject *self)
{
    origin_release(((Job *)self)->from);
    proxy_dealloc(self);
}

/* NULL, with no exception, when the job has no origin. */
static PyObject *job_new(PyObject *callable)
{
    short_name name;
    uintptr_t task = live_task(&name);
    origin *from = task != 0 ? origin_new(task, name_text(&name)) : NULL;
    Job *job = from != NULL ? PyObject_GC_New(Job, &JobType) : NULL;
    if (job == NULL) {
        origin_release(from);
        PyErr_Clear();
        return NULL;
    }
    job->proxy.call = job_call;
    job->proxy.wrapped = Py_NewRef(callable);
    job->from = from;
    PyObject_GC_Track(job);
    return (PyObject *)job;
}

/* Its workers are other interpreters, to which a job of ours could not be sent. */
static bool is_interpreter_pool(PyObject *pool)
{
    for (const PyTypeObject *type = Py_TYPE(pool); type != NULL; type = type->tp_base) {
        if (strcmp(type->tp_name, "InterpreterPoolExecutor") == 0) {
            return true;
        }
    }
    return false;
}

static PyObject *hook_call(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    enum {
        POOL,
        CALLABLE,
        FEW_ARGUMENTS = 16
    };
    SubmitHook *hook = (SubmitHook *)self;
    size_t positional = (size_t)PyVectorcall_NARGS(count);
    PyObject *job = hook->is_active && positional > CALLABLE && !is_interpreter_pool(args[POOL]) &&
                            PyCallable_Check(args[CALLABLE])
                        ? job_new(args[CALLABLE])
                        : NULL;
    size_t total = positional + (names != NULL ? (size_t)PyTuple_GET_SIZE(names) : 0);
    PyObject *few[FEW_ARGUMENTS];
    PyObject **changed = job == NULL              ? NULL
                         : total <= FEW_ARGUMENTS ? few
                                                  : PyMem_New(PyObject *, total);
    if (changed != NULL) {
        memcpy((void *)changed, (const void *)args, total * sizeof(PyObject *));
        changed[CALLABLE] = job;
    }
    PyObject *result = PyObject_Vectorcall(hook->proxy.wrapped, changed != NULL ? changed : args,
                                           positional, names);
    if (changed != few) {
        PyMem_Free((void *)changed);
    }
    Py_XDECREF(job);
    return result;
}

static PyObject *hook_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *wrapped;
    SubmitHook *hook =
        PyArg_ParseTuple(args, "O", &wrapped) ? PyObject_GC_New(SubmitHook, type) : NULL;
    if (hook != NULL) {
        hook->proxy.call = hook_call;
        hook->proxy.wrapped = Py_NewRef(wrapped);
        hook->is_active = true;
        PyObject_GC_Track(hook);
    }
    return (PyObject *)hook;
}

static PyObject *hook_bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type))
{
    return instance == NULL || instance == Py_None ? Py_NewRef(self) : PyMethod_New(self, instance);
}

/* By name, as a function is. */
static PyObject *hook_reduce(PyObject *self, PyObject *Py_UNUSED(protocol))
{
    return PyObject_GetAttrString(self, "__qualname__");
}

static PyMethodDef hook_methods[] = {
    {"__reduce_ex__", hook_reduce, METH_O, NULL},
    {0},
};

static PyMemberDef hook_members[] = {
    {"is_active", T_BOOL, offsetof(SubmitHook, is_active), 0, NULL},
    {0},
};

#define PROXY_SLOTS                                                                                \
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,              \
    .tp_vectorcall_offset = offsetof(Proxy, call), .tp_call = PyVectorcall_Call,                   \
    .tp_traverse = proxy_traverse, .tp_repr = proxy_repr, .tp_getattro = proxy_getattro

PyTypeObject JobType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Job",
    .tp_basicsize = sizeof(Job),
    .tp_dealloc = job_dealloc,
    PROXY_SLOTS,
};

PyTypeObject SubmitHookType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.SubmitHook",
    .tp_basicsize = sizeof(SubmitHook),
    .tp_new = hook_new,
    .tp_dealloc = proxy_dealloc,
    .tp_descr_get = hook_bind,
    .tp_methods = hook_methods,
    .tp_members = hook_members,
    PROXY_SLOTS,
};
