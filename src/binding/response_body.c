/* response_body.c: stands for the iterable that a WSGI application returns, until it is closed.
 *
 * The request stays in the server's context from the call until the close, so that writing the
 * chunks is part of it. A server may also go on in another thread, so each call looks again. */
#include "binding/exchange.h"

#include "binding/proxy.h"

typedef struct Body {
    Proxy proxy;
    struct Body *owner; /* if this is only the iterator of a body */
    Exchange *exchange;
} Body;

static Body *owner_of(PyObject *self)
{
    return ((Body *)self)->owner != NULL ? ((Body *)self)->owner : (Body *)self;
}

/* A server knows its own file wrapper by its class, to send the file by sendfile(). Those of
 * gunicorn, wsgiref and Werkzeug pass isinstance() through a proxy, and are sent by this thread.
 * uWSGI's wrapper is a function that returns the file itself, which it then knows by identity.
 * What cannot be iterated is a sign to the server, such as gunicorn's ALREADY_HANDLED. */
static bool must_stay_itself(PyObject *body, PyObject *environ)
{
    if (PyList_CheckExact(body) || PyTuple_CheckExact(body) || PyBytes_Check(body) ||
        (Py_TYPE(body)->tp_iter == NULL && !PySequence_Check(body))) {
        return true;
    }
    PyObject *wrapper = optional_item(environ, words.file_wrapper);
    bool is_file = false;
    if (wrapper != NULL && PyType_Check(wrapper)) {
        is_file = PyObject_TypeCheck(body, (PyTypeObject *)wrapper) &&
                  strcmp(((PyTypeObject *)wrapper)->tp_name, "FileWrapper") != 0;
    } else if (wrapper != NULL) {
        PyObject *read = optional_attribute(body, words.read);
        is_file = read != NULL;
        Py_XDECREF(read);
    }
    Py_XDECREF(wrapper);
    return is_file;
}

/* Servers ask by hasattr(), and some wrappers hide the __len__ that their class has. */
static bool has_length(PyObject *body)
{
    const PySequenceMethods *sequence = Py_TYPE(body)->tp_as_sequence;
    PyObject *length = sequence != NULL && sequence->sq_length != NULL
                           ? optional_attribute(body, words.length)
                           : NULL;
    Py_XDECREF(length);
    return length != NULL;
}

PyObject *response_body_new(PyObject *body, PyObject *environ, Exchange *exchange)
{
    Body *self = NULL;
    if (body != NULL && environ != NULL && !must_stay_itself(body, environ)) {
        self = (Body *)proxy_new(has_length(body) ? &SizedBodyType : &BodyType, body, NULL);
        if (self == NULL) {
            PyErr_Clear();
        }
    }
    if (self == NULL) {
        exchange_end(exchange);
        exchange_leave(exchange);
        Py_DECREF(exchange);
        return body;
    }
    self->exchange = exchange;
    exchange->is_with_server = true;
    Py_DECREF(body);
    return (PyObject *)self;
}

/* Calls into the application, with the request in this context. */
static PyObject *call_inside(PyObject *self, PyObject *(*function)(PyObject *))
{
    Exchange *exchange = owner_of(self)->exchange;
    PyObject *current = current_request();
    bool is_elsewhere = current != exchange->request && !exchange->has_ended;
    if (is_elsewhere) {
        request_variable_set(exchange->request);
    }
    atomic_store_explicit(&exchange->is_with_server, false, memory_order_relaxed);
    PyObject *result = function(((Proxy *)self)->wrapped);
    atomic_store_explicit(&exchange->is_with_server, true, memory_order_relaxed);
    if (is_elsewhere) {
        request_variable_set(current);
    }
    Py_XDECREF(current);
    return result;
}

static PyObject *body_iter(PyObject *self)
{
    PyObject *iterator = call_inside(self, PyObject_GetIter);
    if (iterator == NULL) {
        return NULL;
    }
    bool is_itself = iterator == ((Proxy *)self)->wrapped;
    PyObject *proxy = is_itself ? Py_NewRef(self) : proxy_new(&BodyType, iterator, NULL);
    if (proxy == NULL) {
        PyErr_Clear();
        return iterator;
    }
    if (!is_itself) {
        ((Body *)proxy)->owner = (Body *)Py_NewRef(owner_of(self));
    }
    Py_DECREF(iterator);
    return proxy;
}

static PyObject *next_chunk(PyObject *iterator)
{
    return PyIter_Check(iterator)
               ? Py_TYPE(iterator)->tp_iternext(iterator)
               : PyErr_Format(PyExc_TypeError, "'%.200s' object is not an iterator",
                              Py_TYPE(iterator)->tp_name);
}

static PyObject *body_next(PyObject *self)
{
    PyObject *chunk = call_inside(self, next_chunk);
    if (chunk == NULL) {
        exchange_answer(owner_of(self)->exchange);
        exchange_leave(owner_of(self)->exchange); /* a view that reads a body may never close it */
    }
    return chunk;
}

/* This does not bring the request into another context, as a finalizer may be the caller: see
 * contexts_can_be_set(). */
static PyObject *body_close(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    Body *body = (Body *)self;
    if (body->owner == NULL) {
        exchange_answer(body->exchange); /* it may be unread, as after sendfile() */
    }
    PyObject *close = optional_attribute(body->proxy.wrapped, words.close);
    PyObject *result = close != NULL ? PyObject_CallNoArgs(close) : Py_NewRef(Py_None);
    Py_XDECREF(close);
    if (body->owner == NULL) {
        exchange_end(body->exchange);
        exchange_leave(body->exchange);
    }
    return result;
}

PyObject *set_body_aside(PyObject *Py_UNUSED(module), PyObject *is_complete)
{
    Exchange *exchange = exchange_current();
    if (exchange != NULL && exchange->is_with_server) {
        if (is_complete == Py_True) {
            exchange_end(exchange);
        }
        request_variable_set(exchange->outer);
    }
    Py_XDECREF(exchange);
    Py_RETURN_NONE;
}

static int body_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Body *)self)->owner);
    return proxy_traverse(self, visit, arg);
}

static void body_dealloc(PyObject *self)
{
    Body *body = (Body *)self;
    PyObject_GC_UnTrack(self);
    if (body->exchange != NULL) {
        exchange_end(body->exchange);
    }
    Py_XDECREF(body->exchange);
    Py_XDECREF(body->owner);
    proxy_dealloc(self);
}

/* Django's body is its response, whose headers are its items. */
static PyObject *body_get_item(PyObject *self, PyObject *key)
{
    return PyObject_GetItem(((Proxy *)self)->wrapped, key);
}

static int body_set_item(PyObject *self, PyObject *key, PyObject *value)
{
    PyObject *body = ((Proxy *)self)->wrapped;
    return value != NULL ? PyObject_SetItem(body, key, value) : PyObject_DelItem(body, key);
}

static int body_contains(PyObject *self, PyObject *key)
{
    return PySequence_Contains(((Proxy *)self)->wrapped, key);
}

static Py_ssize_t body_length(PyObject *self)
{
    return PyObject_Size(((Proxy *)self)->wrapped);
}

static PyMethodDef methods[] = {
    {"close", body_close, METH_NOARGS, NULL},
    {0},
};

static PyMappingMethods items = {.mp_subscript = body_get_item, .mp_ass_subscript = body_set_item};

#define BODY_SLOTS                                                                                 \
    .tp_basicsize = sizeof(Body), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,             \
    .tp_dealloc = body_dealloc, .tp_traverse = body_traverse, .tp_iter = body_iter,                \
    .tp_iternext = body_next, .tp_as_mapping = &items, .tp_methods = methods,                      \
    PROXY_ATTRIBUTE_SLOTS

PyTypeObject BodyType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Body",
    .tp_as_sequence = &(PySequenceMethods){.sq_contains = body_contains},
    BODY_SLOTS,
};

PyTypeObject SizedBodyType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.SizedBody",
    .tp_as_sequence = &(PySequenceMethods){.sq_contains = body_contains, .sq_length = body_length},
    BODY_SLOTS,
};
