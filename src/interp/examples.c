#include "interp/cpython.h"

#include "interp/examples.h"

#include <structmember.h>

PyObject *example(examples *from, const char *name)
{
    PyObject *object = PyDict_GetItemString(from->dict, name);
    return expect(from, object != NULL, name) ? object : Py_None;
}

size_t example_count(examples *from, const char *name, size_t max)
{
    PyObject *list = example(from, name);
    return expect(from, PyList_Check(list) && (size_t)PyList_GET_SIZE(list) <= max, name)
               ? (size_t)PyList_GET_SIZE(list)
               : 0;
}

PyObject *example_item(examples *from, const char *name, size_t index)
{
    return PyList_GET_ITEM(example(from, name), (Py_ssize_t)index);
}

uintptr_t retain(PyObject *object)
{
    return object == Py_None ? 0 : ADDRESS(Py_NewRef(object));
}

object_member member_of(examples *from, PyObject *pair)
{
    PyObject *type;
    const char *name;
    object_member member = {0};
    if (!expect(from, PyArg_ParseTuple(pair, "O!s", &PyType_Type, &type, &name), "an attribute")) {
        return member;
    }
    PyObject *descriptor = PyObject_GetAttrString(type, name);
    PyErr_Clear();
    if (descriptor != NULL && Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) {
        member.slot = (size_t)((PyMemberDescrObject *)descriptor)->d_member->offset;
    } else {
        expect(from, layout_learn_key(&member.key, name), "memory for a name");
    }
    Py_XDECREF(descriptor);
    return member;
}

size_t slot_of(examples *from, const char *name)
{
    size_t slot = member_of(from, example(from, name)).slot;
    expect(from, slot != 0, name);
    return slot;
}
