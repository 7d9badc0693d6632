/* scope.c: our context variables, and the `with` block that undoes a change to one. */
#include "binding/binding.h"

PyObject *context_variables[ALL_CONTEXT_VARIABLES];

typedef struct {
    PyObject_HEAD
    PyObject *variable;
    PyObject *token;
    PyObject *changes; /* for labels, which take effect on entry */
    _Atomic bool is_entered;
} Scope;

bool context_variables_create(void)
{
    static const char *const names[] = {"ddprof_native.span", "ddprof_native.labels",
                                        "ddprof_native.request", "ddprof_native.caller"};
    for (int i = 0; i < ALL_CONTEXT_VARIABLES; i++) {
        if (context_variables[i] == NULL) {
            context_variables[i] = PyContextVar_New(names[i], Py_None);
        }
        if (context_variables[i] == NULL) {
            return false;
        }
    }
    return true;
}

void context_variable_announce(int variable, PyTypeObject *type, size_t offset)
{
    PyObject *object = context_variables[variable];
    dict_key key = {(uintptr_t)object, (uint64_t)PyObject_Hash(object)};
    context_announce(variable, (context_slot){key, (uintptr_t)type, offset});
}

static Scope *scope_new(int variable)
{
    Scope *scope = (Scope *)ScopeType.tp_alloc(&ScopeType, 0);
    if (scope != NULL) {
        scope->variable = context_variables[variable];
    }
    return scope;
}

PyObject *scope_of_span(PyObject *span)
{
    Scope *scope = scope_new(SPAN_VARIABLE);
    if (scope == NULL) {
        return NULL;
    }
    scope->token = PyContextVar_Set(scope->variable, span);
    if (scope->token == NULL) {
        Py_CLEAR(scope);
    }
    return (PyObject *)scope;
}

PyObject *scope_of_labels(PyObject *changes)
{
    Scope *scope = scope_new(LABELS_VARIABLE);
    if (scope != NULL) {
        scope->changes = Py_NewRef(changes);
    }
    return (PyObject *)scope;
}

static PyObject *scope_enter(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    Scope *scope = (Scope *)self;
    if (atomic_exchange(&scope->is_entered, true)) {
        PyErr_SetString(PyExc_RuntimeError,
                        "this block is already open; make a new call for each `with`");
        return NULL;
    }
    if (scope->changes != NULL) {
        PyObject *labels = labels_changed_by(scope->changes);
        scope->token = labels != NULL ? PyContextVar_Set(scope->variable, labels) : NULL;
        Py_XDECREF(labels);
        if (scope->token == NULL) {
            scope->is_entered = false;
            return NULL;
        }
    }
    Py_RETURN_NONE;
}

static PyObject *scope_exit(PyObject *self, PyObject *const *Py_UNUSED(args),
                            Py_ssize_t Py_UNUSED(count))
{
    Scope *scope = (Scope *)self;
    PyObject *token = scope->token;
    scope->token = NULL;
    /* A generator may be closed in another task's context, where there is nothing to undo. */
    if (token != NULL && PyContextVar_Reset(scope->variable, token) < 0) {
        PyErr_Clear();
    }
    Py_XDECREF(token);
    scope->is_entered = false;
    Py_RETURN_NONE;
}

static int scope_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Scope *)self)->token);
    return 0;
}

static void scope_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Scope *)self)->token);
    Py_XDECREF(((Scope *)self)->changes);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"__enter__", scope_enter, METH_NOARGS, NULL},
    {"__exit__", AS_METHOD(scope_exit), METH_FASTCALL, NULL},
    {0},
};

PyTypeObject ScopeType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "ddprof_native._native.Scope",
    .tp_basicsize = sizeof(Scope),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = scope_traverse,
    .tp_dealloc = scope_dealloc,
    .tp_methods = methods,
};
