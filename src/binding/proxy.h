/* proxy.h: the base of a C callable that wraps another callable transparently.
 *
 * It is in C so that it adds no frame to a stack or a traceback. Its attributes, __class__ and repr
 * are the original's, so other libraries can inspect, mark and wrap it as they would the original.
 */
#pragma once

#include <Python.h>

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *wrapped;
    PyObject *weak_references;
} Proxy;

/* The fields after the Proxy are zeroed. On failure, returns NULL with an exception set. */
PyObject *proxy_new(PyTypeObject *type, PyObject *wrapped, vectorcallfunc call);

int proxy_traverse(PyObject *self, visitproc visit, void *arg);
void proxy_dealloc(PyObject *self);
PyObject *proxy_repr(PyObject *self);
PyObject *proxy_getattro(PyObject *self, PyObject *name);
int proxy_setattro(PyObject *self, PyObject *name, PyObject *value);

/* These alone serve a proxy for an object that is not callable. */
#define PROXY_ATTRIBUTE_SLOTS                                                                      \
    .tp_weaklistoffset = offsetof(Proxy, weak_references), .tp_repr = proxy_repr,                  \
    .tp_getattro = proxy_getattro, .tp_setattro = proxy_setattro

#define PROXY_SLOTS_WITH(flags)                                                                    \
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | (flags),    \
    .tp_vectorcall_offset = offsetof(Proxy, call), .tp_call = PyVectorcall_Call,                   \
    .tp_traverse = proxy_traverse, PROXY_ATTRIBUTE_SLOTS

#define PROXY_SLOTS PROXY_SLOTS_WITH(0)
