#include "interp/cpython.h"

#include "interp/raised.h"

#include <stdio.h>

enum {
    PATH_FRAMES = 16,
    MAX_EMPTY_CODE_UNITS = 4, /* of PyCode_NewEmpty(), in any version */
    MAX_NATIVE_ENTRIES = 256,
    MAX_BORROWED_DEPTH = 4,
};

/* The last exception to reach one of importlib's frames, and where that frame was called. */
static _Thread_local struct {
    uintptr_t exception;
    uintptr_t call;
} in_import;

static bool is_control_flow(PyTypeObject *type)
{
    for (PyObject *base = (PyObject *)type; base != NULL;
         base = (PyObject *)((PyTypeObject *)base)->tp_base) {
        if (base == PyExc_StopIteration || base == PyExc_StopAsyncIteration ||
            base == PyExc_GeneratorExit) {
            return true;
        }
    }
    return false;
}

static const py_frame *skip_shims(const py_frame *frame)
{
    while (frame != NULL && frame_is_entry_shim(frame)) {
        frame = frame->previous;
    }
    return frame;
}

/* A new reference, as another thread may be changing the same traceback. */
static PyTracebackObject *next_entry(PyTracebackObject *entry)
{
    PyObject *next;
#ifdef Py_GIL_DISABLED
    Py_BEGIN_CRITICAL_SECTION(entry);
    next = Py_XNewRef(entry->tb_next);
    Py_END_CRITICAL_SECTION();
#else
    next = Py_XNewRef(entry->tb_next);
#endif
    return (PyTracebackObject *)next;
}

/* Cython and a few C modules add entries for their own functions, with frames that never ran.
 * Only the code for eval() of a bare name is as short as theirs, and fails as early. */
static bool is_native_entry(const PyTracebackObject *entry)
{
    if (entry->tb_lasti > CODE_UNIT_BYTES) {
        return false;
    }
    PyCodeObject *code = PyFrame_GetCode(entry->tb_frame);
    bool is_empty = Py_SIZE(code) <= MAX_EMPTY_CODE_UNITS && !(code->co_flags & CO_OPTIMIZED) &&
                    PyTuple_GET_SIZE(code->co_names) == 0;
    Py_DECREF(code);
    return is_empty;
}

static bool are_all_native(PyTracebackObject *first)
{
    PyTracebackObject *entry = (PyTracebackObject *)Py_XNewRef(first);
    for (int steps = 0; entry != NULL && steps < MAX_NATIVE_ENTRIES && is_native_entry(entry);
         steps++) {
        Py_SETREF(entry, next_entry(entry));
    }
    Py_XDECREF(entry);
    return entry == NULL;
}

/* NULL or a new reference. C code can put anything in an exception's fields. */
static PyTracebackObject *traceback_of(PyObject *exception)
{
    PyObject *found = exception != NULL && PyExceptionInstance_Check(exception)
                          ? PyException_GetTraceback(exception)
                          : NULL;
    if (found != NULL && !PyTraceBack_Check(found)) {
        Py_CLEAR(found);
    }
    return (PyTracebackObject *)found;
}

/* Takes over the reference to `other`, which may be NULL. */
static bool is_borrowed_from(const PyTracebackObject *wanted, PyObject *other)
{
    PyTracebackObject *entry = traceback_of(other);
    for (int steps = 0; entry != NULL && entry != wanted && steps < MAX_BORROWED_DEPTH; steps++) {
        Py_SETREF(entry, next_entry(entry));
    }
    Py_XDECREF(entry);
    Py_XDECREF(other);
    return entry == wanted;
}

/* Django and SQLAlchemy raise their own error with the traceback of the driver's. */
static bool has_been_only_in(PyObject *exception, const py_frame *frame)
{
    PyTracebackObject *newest = traceback_of(exception);
    bool is_only = newest != NULL && newest->tb_frame == frame->frame_obj;
    PyTracebackObject *older = is_only ? next_entry(newest) : NULL;
    if (older != NULL) {
        is_only = are_all_native(older) ||
                  is_borrowed_from(older, PyException_GetContext(exception)) ||
                  is_borrowed_from(older, PyException_GetCause(exception));
    }
    Py_XDECREF(older);
    Py_XDECREF(newest);
    return is_only;
}

static bool is_importlibs(const py_frame *frame)
{
    const text name = TEXT("<frozen importlib._bootstrap>");
    PyObject *file = ((PyCodeObject *)frame_code(frame))->co_filename;
    return PyUnicode_GET_LENGTH(file) == (Py_ssize_t)name.size &&
           PyUnicode_CompareWithASCIIString(file, name.bytes) == 0;
}

/* A failed import takes importlib's frames out of the traceback, which then looks new again. */
bool raised_is_new(PyObject *exception)
{
    const py_frame *frame = skip_shims(thread_top_frame(PyThreadState_Get()));
    if (frame == NULL || !PyExceptionInstance_Check(exception) ||
        is_control_flow(Py_TYPE(exception))) {
        return false;
    }
    bool is_new = has_been_only_in(exception, frame);
    if (is_new && in_import.exception == ADDRESS(exception) &&
        in_import.call == frame_instruction(frame)) {
        in_import.exception = 0;
        is_new = false;
    }
    if (is_importlibs(frame)) {
        const py_frame *caller = skip_shims(frame->previous);
        in_import.exception = ADDRESS(exception);
        in_import.call = caller != NULL ? frame_instruction(caller) : 0;
    }
    return is_new;
}

uint64_t raised_call_path(void)
{
    uint64_t hash = 0;
    const py_frame *frame = skip_shims(thread_top_frame(PyThreadState_Get()));
    for (int depth = 0; frame != NULL && depth < PATH_FRAMES; depth++) {
        hash = (((hash << 5) | (hash >> 59)) ^ frame_instruction(frame)) * 0x9E3779B97F4A7C15ULL;
        frame = skip_shims(frame->previous);
    }
    return hash;
}

/* From the class's own dictionary, as a metaclass could run code for the attribute. */
static PyObject *module_of(PyTypeObject *type)
{
#if PY_AT_LEAST(13)
    return PyType_GetModuleName(type);
#else
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE) {
        return Py_XNewRef(PyDict_GetItemString(type->tp_dict, "__module__"));
    }
    const char *dot = strrchr(type->tp_name, '.');
    return dot != NULL ? PyUnicode_FromStringAndSize(type->tp_name, dot - type->tp_name) : NULL;
#endif
}

/* Takes over the reference, which may be NULL or not a str. */
static text take_text(PyObject *string, char out[NAME_BYTES])
{
    size_t size =
        string != NULL && PyUnicode_Check(string) ? string_to_utf8(string, out, NAME_BYTES) : 0;
    Py_XDECREF(string);
    PyErr_Clear();
    return (text){out, size};
}

static text without_enclosing_functions(text name)
{
    const text mark = TEXT("<locals>.");
    for (const char *found; (found = memmem(name.bytes, name.size, mark.bytes, mark.size));) {
        name = (text){found + mark.size, name.size - (size_t)(found - name.bytes) - mark.size};
    }
    return name;
}

text raised_type_name(PyTypeObject *type, char out[TYPE_NAME_BYTES])
{
    char module_bytes[NAME_BYTES];
    char name_bytes[NAME_BYTES];
    text module = take_text(module_of(type), module_bytes);
    text name = without_enclosing_functions(take_text(PyType_GetQualName(type), name_bytes));
    name = name.size > 0 ? name : TEXT("<unnamed>");
    module = text_equal(module, TEXT("builtins")) ? TEXT("") : module;
    snprintf(out, TYPE_NAME_BYTES, "%.*s%s%.*s", (int)module.size, module.bytes,
             module.size > 0 ? "." : "", (int)name.size, name.bytes);
    return text_of(out);
}
