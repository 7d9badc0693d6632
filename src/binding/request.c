/* request.c: the object that stands for one request, from its start until it has been counted.
 *
 * A tracer's root span may enclose the request, or lie within it. The two are joined, and whichever
 * ends last counts the request, once, under the tracer's name. */
#include "binding/binding.h"

#include "context/begun_requests.h"
#include "context/ended_requests.h"
#include "os/clock.h"
#include "os/memory_order.h"

#include <structmember.h>

enum {
    HAS_ENDED = 1,
    IS_JOINED = 2,
    SPAN_HAS_LEFT = 4,
};

/* It refers only to a string, so it can be in no cycle. */
typedef struct {
    PyObject_HEAD
    request_record record;
    _Atomic int64_t stopped_at_ns;
    _Atomic unsigned progress;
    bool is_resumed;
    /* Written before SPAN_HAS_LEFT, and read after it. */
    uint64_t root_span_id;
    PyObject *traced_name;
} Request;

static void register_slot(void)
{
    context_variable_announce(REQUEST_VARIABLE, &RequestType, offsetof(Request, record));
}

static Request *request_new(uint64_t id, uint32_t endpoint, bool is_resumed)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_slot);
    Request *request = (Request *)RequestType.tp_alloc(&RequestType, 0);
    if (request == NULL) {
        PyErr_Clear();
        return NULL;
    }
    request->record = (request_record){
        .id = id, .start_ns = clock_monotonic_ns(), .forks = request_forks(), .endpoint = endpoint};
    request->is_resumed = is_resumed;
    order_stores(); /* or a sampler could find the request, but with the id of an earlier one */
    return request;
}

PyObject *request_begin(void)
{
    PyObject *request = (PyObject *)request_new(request_next_id(), ENDPOINT_NONE, false);
    if (request != NULL) {
        begun_requests_add(request_record_of(request));
        current_root_span_join(request);
    }
    return request;
}

PyObject *request_resume(uint64_t id, text endpoint)
{
    return (PyObject *)request_new(id, endpoint_number(endpoint), true);
}

const request_record *request_record_of(PyObject *request)
{
    return &((Request *)request)->record;
}

void request_set_endpoint(PyObject *request, text name)
{
    ((Request *)request)->record.endpoint = endpoint_number(name);
}

void request_stop_clock(PyObject *request)
{
    atomic_compare_exchange_strong(&((Request *)request)->stopped_at_ns, &(int64_t){0},
                                   clock_monotonic_ns());
}

static void add_traced(timed_request timed, uint64_t root_span_id, PyObject *name)
{
    ended_request ended;
    ended.request = timed;
    ended.root_span_id = root_span_id;
    ended.endpoint_size = string_to_utf8(name, ended.endpoint, sizeof ended.endpoint);
    ended_requests_add_traced(&ended);
}

static void count(const Request *request)
{
    const request_record *record = &request->record;
    uint32_t endpoint = record->endpoint;
    timed_request timed = {record->id, record->start_ns, request->stopped_at_ns - record->start_ns};
    if (request->is_resumed || record->forks != request_forks()) {
        return; /* another process counts it */
    }
    if (request->traced_name != NULL) {
        add_traced(timed, request->root_span_id, request->traced_name);
    } else if (endpoint != ENDPOINT_NONE) {
        ended_requests_add(timed, endpoint);
    }
    if (endpoint != ENDPOINT_NONE) {
        endpoint_note_duration(endpoint, timed.duration_ns);
    }
}

void request_end(PyObject *request)
{
    Request *self = (Request *)request;
    if (self->progress & HAS_ENDED) {
        return;
    }
    request_stop_clock(request);
    request_record_end(&self->record);
    unsigned before = atomic_fetch_or(&self->progress, HAS_ENDED);
    if (before == 0 || before == (IS_JOINED | SPAN_HAS_LEFT)) {
        count(self);
    }
}

bool request_join_span(PyObject *request)
{
    Request *self = (Request *)request;
    return !self->is_resumed &&
           atomic_compare_exchange_strong(&self->progress, &(unsigned){0}, IS_JOINED);
}

void request_leave_span(PyObject *request, uint64_t root_span_id, PyObject *name)
{
    Request *self = (Request *)request;
    self->root_span_id = root_span_id;
    self->traced_name = name != NULL ? PyUnicode_FromObject(name) : NULL;
    if (name != NULL && self->traced_name == NULL) {
        PyErr_Clear();
    }
    if (atomic_fetch_or(&self->progress, SPAN_HAS_LEFT) & HAS_ENDED) {
        count(self);
    } else if (name != NULL) { /* the window may close before the request ends */
        add_traced((timed_request){.duration_ns = NOT_COUNTED}, root_span_id, name);
    }
}

PyObject *count_request(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *span;
    unsigned long long root_span_id;
    PyObject *name;
    long long duration_ns;
    if (!PyArg_ParseTuple(args, "OKUL", &span, &root_span_id, &name, &duration_ns)) {
        return NULL;
    }
    PyObject *request = span_take_request(span);
    if (request == NULL) { /* the span was never made current, or had no name when it was */
        request = current_request();
        if (request != NULL && !request_join_span(request)) {
            Py_CLEAR(request);
        }
    }
    if (request != NULL) {
        request_leave_span(request, root_span_id, name);
        Py_DECREF(request);
    } else {
        add_traced((timed_request){.duration_ns = duration_ns > 0 ? duration_ns : 0}, root_span_id,
                   name);
    }
    Py_RETURN_NONE;
}

PyObject *current_request(void)
{
    PyObject *value = NULL;
    PyContextVar_Get(context_variables[REQUEST_VARIABLE], NULL, &value);
    if (value != NULL &&
        !(Py_IS_TYPE(value, &RequestType) && request_is_open(request_record_of(value)))) {
        Py_CLEAR(value);
    }
    return value;
}

static void request_dealloc(PyObject *self)
{
    request_end(self);
    Py_XDECREF(((Request *)self)->traced_name);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *new_from_python(PyTypeObject *Py_UNUSED(type), PyObject *Py_UNUSED(args),
                                 PyObject *Py_UNUSED(kwargs))
{
    PyObject *request = request_begin();
    return request != NULL ? request : PyErr_NoMemory();
}

static PyObject *name_from_python(PyObject *self, PyObject *name)
{
    if (!PyUnicode_Check(name)) {
        PyErr_SetString(PyExc_TypeError, "an endpoint's name must be a str");
        return NULL;
    }
    char bytes[ENDPOINT_BYTES];
    request_set_endpoint(self, (text){bytes, string_to_utf8(name, bytes, sizeof bytes)});
    Py_RETURN_NONE;
}

static PyObject *end_from_python(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    request_end(self);
    Py_RETURN_NONE;
}

/* Pickles and copies as None, for libraries that do either to all of a context's values. */
static PyObject *request_reduce(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(protocol))
{
    return Py_BuildValue("O()", Py_TYPE(Py_None));
}

static PyMethodDef methods[] = {
    {"name", name_from_python, METH_O, NULL},
    {"end", end_from_python, METH_NOARGS, NULL},
    {"__reduce_ex__", request_reduce, METH_O, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"id", T_ULONGLONG, offsetof(Request, record.id), READONLY, NULL},
    {0},
};

PyTypeObject RequestType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Request",
    .tp_basicsize = sizeof(Request),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = new_from_python,
    .tp_dealloc = request_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
