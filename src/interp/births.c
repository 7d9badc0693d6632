#include "interp/cpython.h"

#include "interp/births.h"

#include <stdatomic.h>

enum {
    RECORDS = 1 << 16,
    LAP_SHIFT = 56, /* no address has these bits */
    STUCK_AFTER = 256,
};

/* Each record has the number of its lap, so that one store both writes and publishes it. */
static _Atomic uint64_t records[RECORDS];
static _Atomic uint64_t written;

static uint64_t lap_of(uint64_t number)
{
    return ((number / RECORDS) + 1) & 0xFF;
}

void births_add(task_ref task)
{
    uint64_t number = atomic_fetch_add_explicit(&written, 1, memory_order_relaxed);
    atomic_store_explicit(&records[number % RECORDS], lap_of(number) << LAP_SHIFT | task,
                          memory_order_release);
}

uint64_t births_count(void)
{
    return written;
}

task_ref births_read(uint64_t *cursor, uint64_t *lost)
{
    for (uint64_t end; *cursor < (end = written); ++*cursor, ++*lost) {
        if (end - *cursor > RECORDS) {
            *lost += end - *cursor - RECORDS;
            *cursor = end - RECORDS;
        }
        uint64_t record = records[*cursor % RECORDS];
        if (record >> LAP_SHIFT == lap_of(*cursor)) {
            ++*cursor;
            return record & ((UINT64_C(1) << LAP_SHIFT) - 1);
        }
        /* Its writer is between its two steps. If that is for long, go on without it. */
        if (end - *cursor < STUCK_AFTER) {
            break;
        }
    }
    return 0;
}

static struct {
    _Atomic(newfunc) original;
    _Atomic(birth_observer *) observer;
} c_classes[TASK_KINDS];

static PyObject *make_in_c(task_kind kind, PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *made = c_classes[kind].original(type, args, kwargs);
    if (made != NULL) {
        c_classes[kind].observer(made);
    }
    return made;
}

static PyObject *new_asyncio_task(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    return make_in_c(KIND_ASYNCIO, type, args, kwargs);
}

static PyObject *new_greenlet(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    return make_in_c(KIND_GREENLET, type, args, kwargs);
}

static PyObject *allocate(task_kind kind, PyTypeObject *type, Py_ssize_t items)
{
    PyObject *made = PyType_GenericAlloc(type, items);
    if (made != NULL) {
        births_add(ref_of(ADDRESS(made), kind));
    }
    return made;
}

static PyObject *allocate_asyncio_task(PyTypeObject *type, Py_ssize_t items)
{
    return allocate(KIND_ASYNCIO, type, items);
}

static PyObject *allocate_trio_task(PyTypeObject *type, Py_ssize_t items)
{
    return allocate(KIND_TRIO, type, items);
}

/* A new reference to a list of the class and all that derive from it, or NULL. */
static PyObject *family_of(PyObject *type)
{
    PyObject *family = Py_BuildValue("[O]", type);
    for (Py_ssize_t i = 0; family != NULL && i < PyList_GET_SIZE(family); i++) {
        PyObject *children = PyObject_CallMethod((PyObject *)&PyType_Type, "__subclasses__", "O",
                                                 PyList_GET_ITEM(family, i));
        if (children == NULL ||
            PyList_SetSlice(family, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, children) < 0) {
            Py_CLEAR(family);
        }
        Py_XDECREF(children);
    }
    return family;
}

/* A slot is replaced only while it has its first value. If another library has wrapped ours, a
 * second wrapper would call itself for ever. */
void births_watch_c_class(PyObject *type, task_kind kind, birth_observer *observer)
{
    c_classes[kind].observer = observer;
    atomic_compare_exchange_strong(&c_classes[kind].original, &(newfunc){NULL},
                                   ((PyTypeObject *)type)->tp_new);
    PyObject *family = family_of(type);
    for (Py_ssize_t i = 0; family != NULL && i < PyList_GET_SIZE(family); i++) {
        PyTypeObject *member = (PyTypeObject *)PyList_GET_ITEM(family, i);
        if (member->tp_new == c_classes[kind].original) {
            member->tp_new = kind == KIND_GREENLET ? new_greenlet : new_asyncio_task;
        }
    }
    Py_XDECREF(family);
}

/* Not tp_new here: object.__new__() refuses arguments unless it is the class's own. */
void births_watch_python_class(PyObject *type, task_kind kind)
{
    PyObject *family = family_of(type);
    for (Py_ssize_t i = 0; family != NULL && i < PyList_GET_SIZE(family); i++) {
        PyTypeObject *member = (PyTypeObject *)PyList_GET_ITEM(family, i);
        if (member->tp_alloc == PyType_GenericAlloc) {
            member->tp_alloc = kind == KIND_TRIO ? allocate_trio_task : allocate_asyncio_task;
        }
    }
    Py_XDECREF(family);
}
