#include "binding/proxy.h"

#include <stdbool.h>

PyObject *proxy_new(PyTypeObject *type, PyObject *wrapped, vectorcallfunc call)
{
    Proxy *proxy = (Proxy *)type->tp_alloc(type, 0);
    if (proxy != NULL) {
        proxy->call = call;
        proxy->wrapped = Py_NewRef(wrapped);
    }
    return (PyObject *)proxy;
}

int proxy_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Proxy *)self)->wrapped);
    return 0;
}

void proxy_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    if (((Proxy *)self)->weak_references != NULL) {
        PyObject_ClearWeakRefs(self);
    }
    Py_DECREF(((Proxy *)self)->wrapped);
    Py_TYPE(self)->tp_free(self);
}

PyObject *proxy_repr(PyObject *self)
{
    return PyObject_Repr(((Proxy *)self)->wrapped);
}

/* Our type's attributes are not forwarded, or calls through __call__ or __get__ would skip us. */
static bool is_proxy_attribute(PyObject *self, PyObject *name)
{
    return PyDict_Contains(Py_TYPE(self)->tp_dict, name) == 1 &&
           PyUnicode_CompareWithASCIIString(name, "__doc__") != 0;
}

PyObject *proxy_getattro(PyObject *self, PyObject *name)
{
    PyObject *wrapped = ((Proxy *)self)->wrapped;
    if (PyUnicode_CompareWithASCIIString(name, "__wrapped__") == 0) {
        return Py_NewRef(wrapped);
    }
    return is_proxy_attribute(self, name) ? PyObject_GenericGetAttr(self, name)
                                          : PyObject_GetAttr(wrapped, name);
}

int proxy_setattro(PyObject *self, PyObject *name, PyObject *value)
{
    return is_proxy_attribute(self, name) ? PyObject_GenericSetAttr(self, name, value)
                                          : PyObject_SetAttr(((Proxy *)self)->wrapped, name, value);
}
