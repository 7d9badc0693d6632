#include "binding/exchange.h"

#include "interp/contexts.h"
#include "interp/objects.h"

exchange_words words;
static PyObject *open_exchanges; /* by their requests */

static void exchange_dealloc(PyObject *self)
{
    Py_XDECREF(((Exchange *)self)->request);
    Py_XDECREF(((Exchange *)self)->outer);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject ExchangeType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Exchange",
    .tp_basicsize = sizeof(Exchange),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = exchange_dealloc,
};

bool exchanges_prepare(void)
{
    if (open_exchanges != NULL) {
        return true;
    }
#define X(name, value)                                                                             \
    words.name = PyUnicode_InternFromString(value);                                                \
    if (words.name == NULL) {                                                                      \
        return false;                                                                              \
    }
    EXCHANGE_WORDS(X)
#undef X
    open_exchanges = PyType_Ready(&ExchangeType) == 0 ? PyDict_New() : NULL;
    return open_exchanges != NULL;
}

/* The client chooses the method, so all that are not listed share one name. */
static text method_name(PyObject *method)
{
    static const char *const known[] = {"GET",  "POST",    "PUT",   "DELETE",  "PATCH",
                                        "HEAD", "OPTIONS", "TRACE", "CONNECT", "QUERY"};
    bool is_string = method != NULL && PyUnicode_Check(method);
    for (size_t i = 0; is_string && i < sizeof known / sizeof *known; i++) {
        if (PyUnicode_CompareWithASCIIString(method, known[i]) == 0) {
            return text_of(known[i]);
        }
    }
    return TEXT("OTHER");
}

Exchange *exchange_begin(http_protocol protocol, PyObject *method)
{
    Exchange *exchange = (Exchange *)ExchangeType.tp_alloc(&ExchangeType, 0);
    if (exchange != NULL) {
        exchange->request = request_begin();
        exchange->outer = current_request();
        exchange->method = method_name(method);
        exchange->protocols = 1U << protocol;
        exchange->generation = hook_generation();
    }
    if (exchange == NULL || exchange->request == NULL ||
        PyDict_SetItem(open_exchanges, exchange->request, (PyObject *)exchange) < 0) {
        PyErr_Clear();
        Py_XDECREF(exchange);
        return NULL;
    }
    request_variable_set(exchange->request);
    return exchange;
}

Exchange *exchange_current(void)
{
    PyObject *request = current_request();
    PyObject *exchange = request != NULL ? optional_item(open_exchanges, request) : NULL;
    Py_XDECREF(request);
    return (Exchange *)exchange;
}

/* Long enough for every part. The core cuts a name to its limit. */
typedef struct {
    size_t size;
    char bytes[2 * ENDPOINT_BYTES + 32];
} name_buffer;

static void append(name_buffer *name, text part)
{
    memcpy(name->bytes + name->size, part.bytes, part.size);
    name->size += part.size;
}

static void start_name(name_buffer *name, const Exchange *exchange)
{
    name->size = 0;
    append(name, exchange->method);
    append(name, TEXT(" "));
}

static void set_name(Exchange *exchange, const name_buffer *name)
{
    request_set_endpoint(exchange->request, (text){name->bytes, name->size});
    exchange->is_named = true;
}

void exchange_enter_mount(Exchange *exchange, PyObject *template)
{
    if (exchange->is_routed) {
        return;
    }
    size_t size = exchange->prefix_size;
    size += string_to_utf8(template, exchange->prefix + size, sizeof exchange->prefix - size);
    size -= size > 0 && exchange->prefix[size - 1] == '/';
    exchange->prefix_size = size;

    name_buffer name;
    start_name(&name, exchange);
    append(&name, (text){exchange->prefix, size});
    append(&name, TEXT("/{path}"));
    set_name(exchange, &name);
}

void exchange_enter_router(Exchange *exchange)
{
    exchange->is_named = exchange->is_routed;
}

void exchange_enter_route(Exchange *exchange, PyObject *template)
{
    if (atomic_exchange(&exchange->is_routed, true)) {
        return;
    }
    char bytes[ENDPOINT_BYTES];
    text route = {bytes, string_to_utf8(template, bytes, sizeof bytes)};
    text prefix = {exchange->prefix, exchange->prefix_size};
    name_buffer name;
    start_name(&name, exchange);
    append(&name, prefix);
    /* Django's routes have no slash in front, and its root is the empty one. */
    if (route.size == 0 || (prefix.size > 0 && bytes[0] != '/')) {
        append(&name, TEXT("/"));
        route = text_starts_with(route, TEXT("^")) ? (text){bytes + 1, route.size - 1} : route;
    }
    append(&name, route);
    set_name(exchange, &name);
}

/* If the hooks have been out since it began, it may have been routed unseen. It then has no name,
 * and is not counted. */
static void name_if_unmatched(Exchange *exchange)
{
    if (!exchange->is_named && exchange->generation == hook_generation()) {
        name_buffer name;
        start_name(&name, exchange);
        append(&name, TEXT("<unmatched>"));
        set_name(exchange, &name);
    }
}

void exchange_answer(Exchange *exchange)
{
    request_stop_clock(exchange->request);
    exchange->is_answered = true;
    name_if_unmatched(exchange);
}

void exchange_end(Exchange *exchange)
{
    if (!atomic_exchange(&exchange->has_ended, true)) {
        name_if_unmatched(exchange);
        request_end(exchange->request);
        PyDict_DelItem(open_exchanges, exchange->request); /* it is there, so this cannot fail */
    }
}

void exchange_leave(Exchange *exchange)
{
    PyObject *value = NULL;
    if (exchange->outer != NULL && contexts_can_be_set()) {
        PyContextVar_Get(context_variables[REQUEST_VARIABLE], NULL, &value);
    }
    /* It does not if this is another context, as when the collector closes a coroutine. */
    if (value == exchange->request) {
        request_variable_set(exchange->outer);
    }
    Py_XDECREF(value);
}

void request_variable_set(PyObject *request)
{
    PyObject *type;
    PyObject *error;
    PyObject *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *token =
        PyContextVar_Set(context_variables[REQUEST_VARIABLE], request != NULL ? request : Py_None);
    Py_XDECREF(token);
    PyErr_Restore(type, error, traceback);
}
