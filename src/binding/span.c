/* span.c: set_trace_context(), and the object that holds a span's ids for the sampler. */
#include "binding/binding.h"

#include "interp/objects.h"
#include "os/memory_order.h"

#include <structmember.h>

/* It refers only to other spans, to strings and to a request, so it can be in no cycle. */
typedef struct {
    PyObject_HEAD
    span_record record;
    int ancestors;
    _Atomic bool was_offered;    /* a request; only a root is, and only one */
    _Atomic(PyObject *) request; /* the one that it has joined, until it leaves */
} Span;

static void register_slot(void)
{
    context_variable_announce(SPAN_VARIABLE, &SpanType, offsetof(Span, record));
}

static bool parse_hex(PyObject *string, uint64_t id[2])
{
    Py_ssize_t size;
    const char *digits = PyUnicode_AsUTF8AndSize(string, &size);
    if (digits == NULL) {
        PyErr_Clear();
        return false;
    }
    Py_ssize_t start = size > 2 && digits[0] == '0' && (digits[1] | ' ') == 'x' ? 2 : 0;
    id[0] = id[1] = 0;
    for (Py_ssize_t i = start; i < size; i++) {
        int c = (unsigned char)digits[i];
        if (!Py_ISXDIGIT(c) || id[0] >> 60 != 0) {
            return false;
        }
        id[0] = id[0] << 4 | id[1] >> 60;
        id[1] = id[1] << 4 | (uint64_t)(Py_ISDIGIT(c) ? c - '0' : (c | ' ') - 'a' + 10);
    }
    return true;
}

static bool parse_id(PyObject *object, const char *name, int bits, uint64_t id[2])
{
    bool is_string = PyUnicode_Check(object);
    if (!is_string && (!PyLong_Check(object) || PyBool_Check(object))) {
        PyErr_Format(PyExc_TypeError, "%s must be an int or a hex string, not %.100s", name,
                     Py_TYPE(object)->tp_name);
        return false;
    }
    if (!(is_string ? parse_hex(object, id) : int_to_128_bits(object, &id[0], &id[1])) ||
        (id[0] | id[1]) == 0 || (bits == 64 && id[0] != 0)) {
        PyErr_Format(PyExc_ValueError, "%s must be from 1 to 2**%d - 1, as an int or in hex", name,
                     bits);
        return false;
    }
    return true;
}

static Span *span_new(PyObject *trace_id, PyObject *span_id, PyObject *root_span_id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_slot);
    uint64_t trace[2];
    uint64_t id[2];
    uint64_t root[2] = {0, 0};
    if (!parse_id(trace_id, "trace_id", 128, trace) || !parse_id(span_id, "span_id", 64, id) ||
        (root_span_id != Py_None && !parse_id(root_span_id, "local_root_span_id", 64, root))) {
        return NULL;
    }
    Span *span = PyObject_New(Span, &SpanType);
    if (span != NULL) {
        span->record = (span_record){
            .trace_id = {trace[0], trace[1]}, .span_id = id[1], .root_span_id = root[1]};
        span->ancestors = 0;
        span->was_offered = false;
        span->request = NULL;
        order_stores(); /* or a sampler could find the span, but with the ids of an earlier one */
    }
    return span;
}

PyObject *set_trace_context(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,
                            PyObject *names)
{
    enum {
        PARAMETERS = 3
    };
    static const char *const parameters[PARAMETERS] = {"trace_id", "span_id", "local_root_span_id"};
    PyObject *given[PARAMETERS] = {NULL, NULL, NULL};
    bool is_valid = count <= PARAMETERS;
    for (Py_ssize_t i = 0; is_valid && i < count; i++) {
        given[i] = args[i];
    }
    for (Py_ssize_t i = 0; is_valid && names != NULL && i < PyTuple_GET_SIZE(names); i++) {
        size_t k = 0;
        while (k < PARAMETERS &&
               PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, i), parameters[k]) != 0) {
            k++;
        }
        is_valid = k < PARAMETERS && given[k] == NULL;
        if (is_valid) {
            given[k] = args[count + i];
        }
    }
    if (!is_valid || given[0] == NULL || given[1] == NULL) {
        PyErr_SetString(
            PyExc_TypeError,
            "set_trace_context() takes trace_id, span_id and, optionally, local_root_span_id");
        return NULL;
    }
    PyObject *span =
        (PyObject *)span_new(given[0], given[1], given[2] != NULL ? given[2] : Py_None);
    PyObject *scope = span != NULL ? scope_of_span(span) : NULL;
    Py_XDECREF(span);
    return scope;
}

PyObject *clear_trace_context(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *token = PyContextVar_Set(context_variables[SPAN_VARIABLE], Py_None);
    Py_XDECREF(token);
    return token != NULL ? Py_NewRef(Py_None) : NULL;
}

static int optional_span(PyObject *object, void *out)
{
    *(Span **)out = Py_IS_TYPE(object, &SpanType) ? (Span *)object : NULL;
    return 1;
}

static PyObject *span_new_for_tracer(PyTypeObject *Py_UNUSED(type), PyObject *args,
                                     PyObject *Py_UNUSED(kwargs))
{
    PyObject *ids[3];
    Span *root;
    Span *parent;
    Span *span = PyArg_ParseTuple(args, "OOOO&O&", &ids[0], &ids[1], &ids[2], optional_span, &root,
                                  optional_span, &parent)
                     ? span_new(ids[0], ids[1], ids[2])
                     : NULL;
    if (span == NULL) {
        return NULL;
    }
    /* Cap the chain of parents: it could grow without limit, and it is freed recursively. */
    parent = parent != NULL && parent->ancestors + 1 >= SPAN_DEPTH ? root : parent;
    span->ancestors = parent != NULL ? parent->ancestors + 1 : 0;
    span->record.generation = hook_generation();
    span->record.root = (uintptr_t)Py_XNewRef((PyObject *)root);
    span->record.parent = (uintptr_t)Py_XNewRef((PyObject *)parent);
    return (PyObject *)span;
}

static void replace_string(span_name *name, PyObject *string)
{
    PyObject *kept = PyUnicode_CheckExact(string) ? Py_NewRef(string) : NULL;
    name->hash = kept != NULL ? (uint64_t)PyObject_Hash(kept) : 0;
    Py_XDECREF((PyObject *)atomic_exchange(&name->string, (uintptr_t)kept));
}

static bool wants_request(const Span *root)
{
    return !root->was_offered && root->record.endpoint.string != 0 && !root->record.has_ended;
}

static void join(Span *root, PyObject *request)
{
    if (!atomic_exchange(&root->was_offered, true) && request_join_span(request)) {
        root->request = Py_NewRef(request);
    }
}

void current_root_span_join(PyObject *request)
{
    PyObject *value = NULL;
    PyContextVar_Get(context_variables[SPAN_VARIABLE], NULL, &value);
    Span *span = value != NULL && Py_IS_TYPE(value, &SpanType) ? (Span *)value : NULL;
    Span *root = span != NULL && span->record.root != 0 ? (Span *)span->record.root : span;
    if (root != NULL && wants_request(root) && root->record.generation == hook_generation()) {
        join(root, request);
    }
    Py_XDECREF(value);
}

void span_refuse_requests(PyObject *span)
{
    ((Span *)span)->was_offered = true;
}

PyObject *span_take_request(PyObject *span)
{
    return Py_IS_TYPE(span, &SpanType) ? atomic_exchange(&((Span *)span)->request, NULL) : NULL;
}

/* For a span that ends with no name, or unseen. */
static void leave_request(PyObject *self)
{
    PyObject *request = span_take_request(self);
    if (request != NULL) {
        request_leave_span(request, 0, NULL);
        Py_DECREF(request);
    }
}

static void span_dealloc(PyObject *self)
{
    span_record *record = &((Span *)self)->record;
    leave_request(self);
    /* A sampler can still read a freed span, and must not follow it to whatever text comes next. */
    replace_string(&record->type, Py_None);
    replace_string(&record->endpoint, Py_None);
    Py_XDECREF((PyObject *)record->parent);
    Py_XDECREF((PyObject *)record->root);
    PyObject_Free(self);
}

static PyObject *span_describe(PyObject *self, PyObject *args)
{
    PyObject *type;
    PyObject *endpoint;
    if (!PyArg_ParseTuple(args, "OO", &type, &endpoint)) {
        return NULL;
    }
    replace_string(&((Span *)self)->record.type, type);
    replace_string(&((Span *)self)->record.endpoint, endpoint);
    PyObject *request = wants_request((Span *)self) ? current_request() : NULL;
    if (request != NULL) {
        join((Span *)self, request);
        Py_DECREF(request);
    }
    Py_RETURN_NONE;
}

static PyObject *span_finish(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    span_end(&((Span *)self)->record);
    if (((Span *)self)->record.endpoint.string == 0) { /* otherwise count_request() follows */
        leave_request(self);
    }
    Py_RETURN_NONE;
}

static PyObject *span_is_stale(PyObject *self, void *Py_UNUSED(closure))
{
    uint32_t generation = ((Span *)self)->record.generation;
    return PyBool_FromLong(generation != 0 && generation != hook_generation());
}

static PyObject *span_root(PyObject *self, void *Py_UNUSED(closure))
{
    const span_record *record = &((Span *)self)->record;
    PyObject *self_if_root = record->root_span_id == record->span_id ? self : Py_None;
    return Py_NewRef(record->root != 0 ? (PyObject *)record->root : self_if_root);
}

/* Pickles as None. It is stored on the tracer's span, which must remain copyable and picklable. */
static PyObject *span_reduce(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(protocol))
{
    return Py_BuildValue("O()", Py_TYPE(Py_None));
}

PyObject *retire_spans(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    hook_generation_advance();
    context_set_runtime_id(0, 0);
    Py_RETURN_NONE;
}

PyObject *set_runtime_id(PyObject *Py_UNUSED(module), PyObject *digits)
{
    uint64_t id[2];
    if (!parse_id(digits, "a runtime id", 128, id)) {
        return NULL;
    }
    context_set_runtime_id(id[0], id[1]);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"describe", span_describe, METH_VARARGS, NULL},
    {"finish", span_finish, METH_NOARGS, NULL},
    {"__reduce_ex__", span_reduce, METH_O, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"span_id", T_ULONGLONG, offsetof(Span, record.span_id), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"root", span_root, NULL, NULL, NULL},
    {"is_stale", span_is_stale, NULL, NULL, NULL},
    {0},
};

PyTypeObject SpanType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Span",
    .tp_basicsize = sizeof(Span),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = span_new_for_tracer,
    .tp_dealloc = span_dealloc,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = properties,
};
