/* request_coroutine.c: stands for the coroutine that serves a request, and has no frame.
 *
 * The request begins at the first step, and not at the call, which may be in another task's context
 * or never be awaited. await_chain.c sees through this object, as _examples.py shows it one. */
#include "binding/exchange.h"

#include "binding/proxy.h"

typedef struct {
    Proxy proxy;
    http_protocol protocol;
    _Atomic bool has_started;
    PyObject *method;
    _Atomic(Exchange *) exchange;
    _Atomic(PyObject *) hidden; /* the request that it has taken out of its context */
} RequestCoroutine;

PyObject *request_coroutine_new(PyObject *coroutine, http_protocol protocol, PyObject *method)
{
    RequestCoroutine *self = (RequestCoroutine *)proxy_new(&RequestCoroutineType, coroutine, NULL);
    if (self == NULL) {
        PyErr_Clear();
        return coroutine;
    }
    self->protocol = protocol;
    self->method = Py_XNewRef(method);
    Py_DECREF(coroutine);
    return (PyObject *)self;
}

static void start(RequestCoroutine *self)
{
    if (self->method != NULL) {
        self->exchange = exchange_begin(self->protocol, self->method);
    } else {
        self->hidden = current_request();
        request_variable_set(NULL);
    }
}

static void finish(RequestCoroutine *self, bool is_in_context)
{
    Exchange *exchange = self->exchange != NULL ? atomic_exchange(&self->exchange, NULL) : NULL;
    if (exchange != NULL) {
        exchange_end(exchange);
        if (is_in_context) {
            exchange_leave(exchange);
        }
        Py_DECREF(exchange);
    }
    PyObject *hidden = self->hidden != NULL ? atomic_exchange(&self->hidden, NULL) : NULL;
    if (hidden != NULL && is_in_context) {
        request_variable_set(hidden);
    }
    Py_XDECREF(hidden);
}

static PySendResult coroutine_step(PyObject *object, PyObject *value, PyObject **result)
{
    RequestCoroutine *self = (RequestCoroutine *)object;
    if (!self->has_started && value == Py_None && !atomic_exchange(&self->has_started, true)) {
        start(self);
    }
    PySendResult status = PyIter_Send(self->proxy.wrapped, value, result);
    if (status != PYGEN_NEXT) {
        finish(self, true);
    }
    return status;
}

/* As tp_iternext does, it may return None by NULL with no exception, which is the cheapest way. */
static PyObject *coroutine_resume(PyObject *self, PyObject *value)
{
    PyObject *result;
    if (coroutine_step(self, value, &result) != PYGEN_RETURN) {
        return result;
    }
    /* Made by hand, or a tuple would be taken for the exception's arguments. */
    PyObject *stop = result != Py_None ? PyObject_CallOneArg(PyExc_StopIteration, result) : NULL;
    Py_DECREF(result);
    if (stop != NULL) {
        PyErr_SetObject(PyExc_StopIteration, stop);
        Py_DECREF(stop);
    }
    return NULL;
}

static PyObject *coroutine_next(PyObject *self)
{
    return coroutine_resume(self, Py_None);
}

static PyObject *coroutine_send(PyObject *self, PyObject *value)
{
    PyObject *result = coroutine_resume(self, value);
    if (result == NULL && !PyErr_Occurred()) {
        PyErr_SetNone(PyExc_StopIteration);
    }
    return result;
}

static PyObject *coroutine_throw(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    PyObject *throw = PyObject_GetAttr(((Proxy *)self)->wrapped, words.throw);
    PyObject *result = throw != NULL ? PyObject_Vectorcall(throw, args, (size_t)count, NULL) : NULL;
    Py_XDECREF(throw);
    if (result == NULL) {
        finish((RequestCoroutine *)self, true);
    }
    return result;
}

static PyObject *coroutine_close(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    PyObject *result = PyObject_CallMethodNoArgs(((Proxy *)self)->wrapped, words.close);
    finish((RequestCoroutine *)self, false); /* the collector may be what is closing it */
    return result;
}

static void coroutine_dealloc(PyObject *object)
{
    RequestCoroutine *self = (RequestCoroutine *)object;
    PyObject_GC_UnTrack(object);
    finish(self, false);
    Py_XDECREF(self->method);
    proxy_dealloc(object);
}

static PyObject *example_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *coroutine;
    return PyArg_ParseTuple(args, "O", &coroutine) ? proxy_new(type, coroutine, NULL) : NULL;
}

static PyMethodDef methods[] = {
    {"send", coroutine_send, METH_O, NULL},
    {"throw", AS_METHOD(coroutine_throw), METH_FASTCALL, NULL},
    {"close", coroutine_close, METH_NOARGS, NULL},
    {0},
};

static PyAsyncMethods awaiting = {.am_await = PyObject_SelfIter, .am_send = coroutine_step};

PyTypeObject RequestCoroutineType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.RequestCoroutine",
    .tp_basicsize = sizeof(RequestCoroutine),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = example_new,
    .tp_dealloc = coroutine_dealloc,
    .tp_traverse = proxy_traverse,
    .tp_as_async = &awaiting,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = coroutine_next,
    .tp_methods = methods,
    PROXY_ATTRIBUTE_SLOTS,
};
