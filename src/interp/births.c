#include "interp/cpython.h"

#include "interp/births.h"

#include "os/memory_order.h"

#include <stdatomic.h>

enum {
    RECORDS = 1 << 16,
    LAP_SHIFT = 56, /* no address has these bits */
    STUCK_AFTER = 256,
    RECENT_WAITS_BITS = 10,
};

/* Each record has the number of its lap, so that one store both writes and publishes it. */
static struct {
    _Atomic uint64_t written;
    _Atomic uint64_t records[RECORDS];
} logs[LOGS];

static _Atomic uint32_t open_readers;
static _Atomic uint64_t recent_waits[1 << RECENT_WAITS_BITS];
static _Atomic uint64_t reads_so_far;

#define GOLDEN_RATIO UINT64_C(0x9E3779B97F4A7C15)

static uint64_t lap_of(uint64_t number)
{
    return ((number / RECORDS) + 1) & 0xFF;
}

static void add_record(births_log log, task_ref task)
{
    uint64_t number = atomic_fetch_add_explicit(&logs[log].written, 1, memory_order_relaxed);
    atomic_store_explicit(&logs[log].records[number % RECORDS], lap_of(number) << LAP_SHIFT | task,
                          memory_order_release);
}

void births_add(task_ref task)
{
    add_record(LOG_OF_BIRTHS, task);
}

void births_add_wait(task_ref task)
{
    add_record(LOG_OF_WAITS, task);
}

bool births_wants_waits(void)
{
    return atomic_load_explicit(&open_readers, memory_order_relaxed) > 0;
}

bool births_is_first_wait(uintptr_t key)
{
    _Atomic uint64_t *recent = &recent_waits[(key * GOLDEN_RATIO) >> (64 - RECENT_WAITS_BITS)];
    uint64_t dated =
        key + (atomic_load_explicit(&reads_so_far, memory_order_relaxed) * GOLDEN_RATIO);
    if (atomic_load_explicit(recent, memory_order_relaxed) == dated) {
        return false;
    }
    atomic_store_explicit(recent, dated, memory_order_relaxed);
    return true;
}

void births_open(births_reader *reader)
{
    open_readers++;
    births_catch_up(reader);
    for (births_log log = 0; log < LOGS; log++) {
        reader->logs[log].next = reader->logs[log].end;
    }
    reader->is_open = true;
}

void births_close(births_reader *reader)
{
    open_readers -= reader->is_open;
    reader->is_open = false;
}

void births_forget_readers(void)
{
    open_readers = 0;
}

/* In this order, a task's birth is read no later than its first wait, and a wait that is left out
 * has a record that is read after it began. */
void births_catch_up(births_reader *reader)
{
    reader->logs[LOG_OF_WAITS].end = logs[LOG_OF_WAITS].written;
    reader->logs[LOG_OF_BIRTHS].end = logs[LOG_OF_BIRTHS].written;
    reader->logs[LOG_OF_WAITS].lost = reader->logs[LOG_OF_BIRTHS].lost = 0;
    reads_so_far++;
}

task_ref births_read(births_reader *reader, births_log log)
{
    uint64_t *next = &reader->logs[log].next;
    uint64_t *lost = &reader->logs[log].lost;
    for (; *next < reader->logs[log].end; ++*next, ++*lost) {
        uint64_t behind = logs[log].written - *next;
        if (behind > RECORDS) {
            *lost += behind - RECORDS;
            *next += behind - RECORDS;
        }
        uint64_t record = logs[log].records[*next % RECORDS];
        if (record >> LAP_SHIFT == lap_of(*next)) {
            ++*next;
            return record & ((UINT64_C(1) << LAP_SHIFT) - 1);
        }
        /* Its writer is between its two steps. If that is for long, go on without it. */
        if (behind < STUCK_AFTER) {
            break;
        }
    }
    return 0;
}

size_t births_latest_waits(const births_reader *reader, task_ref *tasks, size_t most,
                           size_t *unread)
{
    size_t count = *unread = 0;
    uint64_t end = logs[LOG_OF_WAITS].written;
    for (uint64_t number = end; number > 0 && end - number < most; number--) {
        uint64_t record = logs[LOG_OF_WAITS].records[(number - 1) % RECORDS];
        if (record >> LAP_SHIFT == lap_of(number - 1)) {
            tasks[count++] = record & ((UINT64_C(1) << LAP_SHIFT) - 1);
            *unread += number > reader->logs[LOG_OF_WAITS].next;
        }
    }
    return count;
}

static struct {
    _Atomic(newfunc) original;
    _Atomic(birth_observer *) observer;
} c_classes[TASK_KINDS];

static PyObject *make_in_c(task_kind kind, PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    order_loads(); /* without a GIL, the slot that led here may have been set a moment ago */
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

static _Atomic(wait_observer *) wait_observers[TASK_KINDS];

static PyObject *allocate_for_wait(task_kind kind, PyTypeObject *type, Py_ssize_t items)
{
    if (births_wants_waits()) {
        order_loads(); /* as in make_in_c() */
        wait_observers[kind]();
    }
    return PyType_GenericAlloc(type, items);
}

static PyObject *allocate_for_greenlet(PyTypeObject *type, Py_ssize_t items)
{
    return allocate_for_wait(KIND_GREENLET, type, items);
}

static PyObject *allocate_for_trio_task(PyTypeObject *type, Py_ssize_t items)
{
    return allocate_for_wait(KIND_TRIO, type, items);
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
    order_stores();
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
static void wrap_allocation(PyObject *type, allocfunc wrapper)
{
    PyObject *family = family_of(type);
    for (Py_ssize_t i = 0; family != NULL && i < PyList_GET_SIZE(family); i++) {
        PyTypeObject *member = (PyTypeObject *)PyList_GET_ITEM(family, i);
        if (member->tp_alloc == PyType_GenericAlloc) {
            member->tp_alloc = wrapper;
            PyType_Modified(member); /* from 3.13, code that has run often bypasses the slot */
        }
    }
    Py_XDECREF(family);
}

void births_watch_python_class(PyObject *type, task_kind kind)
{
    wrap_allocation(type, kind == KIND_TRIO ? allocate_trio_task : allocate_asyncio_task);
}

void births_watch_waits(PyObject *type, task_kind kind, wait_observer *observer)
{
    wait_observers[kind] = observer;
    order_stores();
    if (PyType_Check(type)) {
        wrap_allocation(type, kind == KIND_TRIO ? allocate_for_trio_task : allocate_for_greenlet);
    }
}
