/* hook.h: the base of a proxy that takes the place of a library's function or method. */
#pragma once

#include "binding/proxy.h"

#include <structmember.h>

typedef struct {
    Proxy proxy;
    char is_active; /* cleared at the last stop, as someone may still hold the hook */
} Hook;

/* As proxy_new(). */
PyObject *hook_new(PyTypeObject *type, PyObject *wrapped, vectorcallfunc call);
PyObject *hook_call_original(PyObject *self, PyObject *const *args, size_t count, PyObject *names);

PyObject *hook_bind(PyObject *self, PyObject *instance, PyObject *type);
extern PyMethodDef hook_methods[];
extern PyMemberDef hook_members[];

/* The flag lets the interpreter call it as a method without binding it first. */
#define HOOK_SLOTS                                                                                 \
    .tp_dealloc = proxy_dealloc, .tp_descr_get = hook_bind, .tp_methods = hook_methods,            \
    .tp_members = hook_members, PROXY_SLOTS_WITH(Py_TPFLAGS_METHOD_DESCRIPTOR)
