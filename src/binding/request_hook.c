/* request_hook.c: wraps a function of a web framework, and tells exchange.c what its call means.
 *
 * A hook has rules, each of which is an action and the way to a value: a start, which is one of the
 * arguments or the result, and then attributes or keys. The first rule that finds a value applies.
 * _requests.py describes the actions. If anything in here fails, the call is still made. */
#include "binding/exchange.h"

#include "binding/hook.h"

typedef enum {
    SERVES_ASGI,
    SERVES_WSGI,
    SERVES_WHOLE,
    SERVES_METHOD,
    DISPATCHES,
    ENTERS_MOUNT,
    ENTERS_ROUTER,
    ENTERS_ROUTE,
    ENTERS_ANY_ROUTE,
    HAS_ANSWERED,
    SPAWNS_GREENLET,
    ACTIONS
} hook_action;

static const char *const ACTION_NAMES[ACTIONS] = {
    "SERVES_ASGI",      "SERVES_WSGI",  "SERVES_WHOLE",   "SERVES_METHOD",
    "DISPATCHES",       "ENTERS_MOUNT", "ENTERS_ROUTER",  "ENTERS_ROUTE",
    "ENTERS_ANY_ROUTE", "HAS_ANSWERED", "SPAWNS_GREENLET"};

enum {
    MAX_RULES = 6,
    THE_RESULT = -1,
};

typedef struct {
    hook_action action;
    int start;
    PyObject *steps; /* a tuple of strings and indices, so it can be in no cycle */
} hook_rule;

typedef struct {
    Hook base;
    int looks_after; /* the rules apply once the call has returned */
    size_t rule_count;
    hook_rule rules[MAX_RULES];
} RequestHook;

typedef struct {
    PyObject *hook;
    PyObject *const *args;
    size_t count;
    PyObject *names;
    PyObject *result;
} hook_call;

static PyObject *make_call(const hook_call *call)
{
    return hook_call_original(call->hook, call->args, call->count, call->names);
}

/* Borrowed, or NULL. Only a scope or an environ, which follows `self`, is ever given by keyword. */
static PyObject *argument(const hook_call *call, int position)
{
    Py_ssize_t positional = PyVectorcall_NARGS(call->count);
    if (position < positional) {
        return position == THE_RESULT ? call->result : call->args[position];
    }
    Py_ssize_t keywords = position == 1 && call->names != NULL ? PyTuple_GET_SIZE(call->names) : 0;
    for (Py_ssize_t i = 0; i < keywords; i++) {
        PyObject *name = PyTuple_GET_ITEM(call->names, i);
        if (PyUnicode_Compare(name, words.scope) == 0 ||
            PyUnicode_Compare(name, words.environ_name) == 0) {
            return call->args[positional + i];
        }
    }
    return NULL;
}

static PyObject *take_step(PyObject *from, PyObject *step)
{
    if (PyUnicode_Check(step)) {
        return PyDict_CheckExact(from) ? optional_item(from, step) : optional_attribute(from, step);
    }
    PyObject *item = PyObject_GetItem(from, step);
    PyErr_Clear();
    return item;
}

/* NULL or a new reference. */
static PyObject *find_value(const hook_call *call, const hook_rule *rule)
{
    PyObject *value = Py_XNewRef(argument(call, rule->start));
    for (Py_ssize_t i = 0; value != NULL && i < PyTuple_GET_SIZE(rule->steps); i++) {
        Py_SETREF(value, take_step(value, PyTuple_GET_ITEM(rule->steps, i)));
    }
    bool is_template = rule->action == ENTERS_MOUNT || rule->action == ENTERS_ROUTE ||
                       rule->action == ENTERS_ANY_ROUTE;
    if (value != NULL && is_template &&
        (!PyUnicode_Check(value) ||
         (rule->action == ENTERS_ROUTE && PyUnicode_GET_LENGTH(value) == 0))) {
        Py_CLEAR(value);
    }
    return value;
}

/* The context alone cannot tell a mounted application from a new request: a server's next request
 * can inherit an older one, and so does one that a view makes through an in-process client. What
 * tells is that the scope or environ has been through an application already. For a protocol that
 * is new to the request they are made anew, and then it is that no route has taken it yet. */
static bool continues(const Exchange *exchange, http_protocol protocol, bool is_passed_on)
{
    return !exchange->is_answered && !exchange->is_with_server &&
           (exchange->protocols & (1U << protocol) ? is_passed_on : !exchange->is_routed);
}

static void enter_application(Exchange *exchange, http_protocol protocol)
{
    exchange->protocols |= 1U << protocol;
    exchange_enter_router(exchange);
}

/* Another library's wrapper may return a compiled coroutine, but a future has to stay itself. */
static PyObject *wrap_coroutine(PyObject *result, http_protocol protocol, PyObject *method)
{
    bool is_coroutine = result != NULL && PyCoro_CheckExact(result);
    if (result != NULL && !is_coroutine) {
        PyObject *throw = optional_attribute(result, words.throw);
        is_coroutine = throw != NULL;
        Py_XDECREF(throw);
    }
    return is_coroutine ? request_coroutine_new(result, protocol, method) : result;
}

static PyObject *serve_asgi(const hook_call *call, PyObject *scope)
{
    PyObject *type = optional_item(scope, words.type);
    bool is_http = type != NULL && PyUnicode_Check(type) &&
                   PyUnicode_CompareWithASCIIString(type, "http") == 0;
    Py_XDECREF(type);
    Exchange *outer = exchange_current();
    bool is_needed = is_http || outer != NULL;
    if (is_http && outer != NULL) {
        PyObject *app = optional_item(scope, words.app);
        if (continues(outer, PROTOCOL_ASGI, app != NULL)) {
            enter_application(outer, PROTOCOL_ASGI);
            is_needed = false;
        }
        Py_XDECREF(app);
    }
    Py_XDECREF(outer);
    if (!is_needed) {
        return make_call(call);
    }
    PyObject *method = is_http ? optional_item(scope, words.method) : NULL;
    PyObject *result = wrap_coroutine(make_call(call), PROTOCOL_ASGI, method);
    Py_XDECREF(method);
    return result;
}

static PyObject *serve_wsgi(const hook_call *call, PyObject *environ, bool has_body)
{
    PyObject *input = optional_item(environ, words.input);
    Py_XDECREF(input); /* only its address is of use */
    Exchange *exchange = exchange_current();
    bool is_continued =
        exchange != NULL && continues(exchange, PROTOCOL_WSGI,
                                      exchange->environ == (uintptr_t)environ ||
                                          (input != NULL && exchange->input == (uintptr_t)input));
    if (!is_continued) {
        PyObject *method = optional_item(environ, words.request_method);
        Py_XSETREF(exchange, exchange_begin(PROTOCOL_WSGI, method));
        Py_XDECREF(method);
    }
    if (exchange == NULL) {
        return make_call(call);
    }
    exchange->environ = (uintptr_t)environ;
    exchange->input = (uintptr_t)input;
    if (is_continued) {
        enter_application(exchange, PROTOCOL_WSGI);
        Py_DECREF(exchange);
        return make_call(call);
    }
    return response_body_new(make_call(call), has_body ? environ : NULL, exchange);
}

/* Finds the mount that Werkzeug's dispatcher will choose. The SCRIPT_NAME that it then sets is of
 * no use, as a header can add to that. */
static void enter_longest_mount(Exchange *exchange, PyObject *mounts, PyObject *environ)
{
    PyObject *path = environ != NULL ? optional_item(environ, words.path_info) : NULL;
    PyObject *prefixes = path != NULL && PyUnicode_Check(path) ? PyDict_Keys(mounts) : NULL;
    PyObject *longest = NULL;
    for (Py_ssize_t i = 0; prefixes != NULL && i < PyList_GET_SIZE(prefixes); i++) {
        PyObject *prefix = PyList_GET_ITEM(prefixes, i);
        Py_ssize_t size = PyUnicode_Check(prefix) ? PyUnicode_GET_LENGTH(prefix) : 0;
        if (size > (longest != NULL ? PyUnicode_GET_LENGTH(longest) : 0) &&
            PyUnicode_Tailmatch(path, prefix, 0, size, -1) == 1 &&
            (size == PyUnicode_GET_LENGTH(path) || PyUnicode_READ_CHAR(path, size) == '/')) {
            longest = prefix;
        }
    }
    PyErr_Clear();
    if (longest != NULL) {
        exchange_enter_mount(exchange, longest);
    }
    Py_XDECREF(prefixes);
    Py_XDECREF(path);
}

/* A greenlet starts with an empty context, and all of the application's variables stay unset. */
static void pass_to_greenlet(PyObject *greenlet)
{
    PyObject *request = current_request();
    PyObject *own = request != NULL ? optional_attribute(greenlet, words.gr_context) : NULL;
    PyObject *context = own == Py_None ? PyContext_New() : NULL;
    if (context != NULL && PyContext_Enter(context) == 0) {
        request_variable_set(request);
        PyContext_Exit(context);
        PyObject_SetAttr(greenlet, words.gr_context, context);
    }
    PyErr_Clear();
    Py_XDECREF(context);
    Py_XDECREF(own);
    Py_XDECREF(request);
}

static void observe(const hook_call *call, hook_action action, PyObject *value)
{
    if (action == SPAWNS_GREENLET) {
        pass_to_greenlet(value);
        return;
    }
    Exchange *exchange = exchange_current();
    if (exchange == NULL) {
        return;
    }
    switch (action) {
    case DISPATCHES:
        enter_longest_mount(exchange, value, argument(call, 1));
        break;
    case ENTERS_MOUNT:
        exchange_enter_mount(exchange, value);
        break;
    case ENTERS_ROUTER:
        exchange_enter_router(exchange);
        break;
    case ENTERS_ROUTE:
    case ENTERS_ANY_ROUTE:
        exchange_enter_route(exchange, value);
        break;
    case HAS_ANSWERED:
        exchange_answer(exchange);
        break;
    default:
        break;
    }
    Py_DECREF(exchange);
}

static PyObject *act_and_call(const hook_call *call, hook_action action, PyObject *value)
{
    switch (action) {
    case SERVES_ASGI:
        return serve_asgi(call, value);
    case SERVES_WSGI:
    case SERVES_WHOLE:
        return serve_wsgi(call, value, action == SERVES_WSGI);
    case SERVES_METHOD:
        return wrap_coroutine(make_call(call), PROTOCOL_OTHER, value);
    default:
        observe(call, action, value);
        return make_call(call);
    }
}

static PyObject *request_hook_call(PyObject *self, PyObject *const *args, size_t count,
                                   PyObject *names)
{
    const RequestHook *hook = (RequestHook *)self;
    hook_call call = {self, args, count, names, NULL};
    if (!hook->base.is_active) {
        return make_call(&call);
    }
    if (hook->looks_after) {
        call.result = make_call(&call);
        if (call.result == NULL) {
            return NULL;
        }
    }
    for (size_t i = 0; i < hook->rule_count; i++) {
        PyObject *value = find_value(&call, &hook->rules[i]);
        if (value == NULL) {
            continue;
        }
        if (hook->looks_after) {
            observe(&call, hook->rules[i].action, value);
        } else {
            call.result = act_and_call(&call, hook->rules[i].action, value);
        }
        Py_DECREF(value);
        return call.result;
    }
    return hook->looks_after ? call.result : make_call(&call);
}

static bool add_rule(RequestHook *hook, PyObject *description)
{
    const char *name;
    hook_rule rule = {0};
    if (!PyArg_Parse(description, "(siO!)", &name, &rule.start, &PyTuple_Type, &rule.steps)) {
        return false;
    }
    while (rule.action < ACTIONS && strcmp(name, ACTION_NAMES[rule.action]) != 0) {
        rule.action++;
    }
    if (rule.action == ACTIONS || rule.start < THE_RESULT || hook->rule_count == MAX_RULES) {
        PyErr_Format(PyExc_ValueError, "a hook cannot take the rule %R", description);
        return false;
    }
    Py_INCREF(rule.steps);
    hook->rules[hook->rule_count++] = rule;
    return true;
}

static PyObject *request_hook_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *wrapped;
    PyObject *rules;
    int looks_after;
    if (!PyArg_ParseTuple(args, "OO!p", &wrapped, &PyTuple_Type, &rules, &looks_after)) {
        return NULL;
    }
    RequestHook *hook = (RequestHook *)hook_new(type, wrapped, request_hook_call);
    for (Py_ssize_t i = 0; hook != NULL && i < PyTuple_GET_SIZE(rules); i++) {
        hook->looks_after = looks_after;
        if (!add_rule(hook, PyTuple_GET_ITEM(rules, i))) {
            Py_CLEAR(hook);
        }
    }
    return (PyObject *)hook;
}

static void request_hook_free(void *self)
{
    const RequestHook *hook = self;
    for (size_t i = 0; i < hook->rule_count; i++) {
        Py_DECREF(hook->rules[i].steps);
    }
    PyObject_GC_Del(self);
}

PyTypeObject RequestHookType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.RequestHook",
    .tp_basicsize = sizeof(RequestHook),
    .tp_new = request_hook_new,
    .tp_free = request_hook_free,
    HOOK_SLOTS,
};
