#include "interp/cpython.h"

#include "interp/lookups.h"

PyObject *optional_attribute(PyObject *object, PyObject *name)
{
    PyObject *value;
#if PY_AT_LEAST(13)
    int status = PyObject_GetOptionalAttr(object, name, &value);
#else
    int status = _PyObject_LookupAttr(object, name, &value);
#endif
    if (status < 0) {
        PyErr_Clear();
    }
    return value;
}

PyObject *optional_item(PyObject *dict, PyObject *key)
{
    PyObject *value = NULL;
    if (PyDict_Check(dict)) {
#if PY_AT_LEAST(13)
        PyDict_GetItemRef(dict, key, &value);
#else
        value = Py_XNewRef(PyDict_GetItemWithError(dict, key));
#endif
    }
    if (value == NULL) {
        PyErr_Clear();
    }
    return value;
}
