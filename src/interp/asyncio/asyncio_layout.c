#include "interp/cpython.h"

#include "interp/asyncio/asyncio_layout.h"

#include "interp/asyncio/tasks.h"

#include <stdatomic.h>

static _Atomic(const asyncio_layout *) published;
static _Atomic uintptr_t queue_caller;
static _Atomic uintptr_t queue_callee;

typedef struct {
    PyObject *specimens;
    const char *missing; /* the first thing that was not found */
} search;

const asyncio_layout *asyncio_layout_get(void)
{
    return published;
}

static bool expect(search *s, bool holds, const char *what)
{
    if (!holds && s->missing == NULL) {
        s->missing = what;
    }
    return holds;
}

static PyObject *specimen(search *s, const char *name)
{
    PyObject *object = PyDict_GetItemString(s->specimens, name);
    return expect(s, object != NULL, name) ? object : Py_None;
}

static uintptr_t keep(PyObject *object)
{
    return object == Py_None ? 0 : ADDRESS(Py_NewRef(object));
}

/* The one place in `holder` that points at the specimen `field`. */
static size_t offset_of(search *s, const char *holder, const char *field)
{
    PyObject *object = specimen(s, holder);
    size_t found = 0;
    size_t matches = 0;
    for (size_t at = sizeof(PyObject); at < (size_t)Py_TYPE(object)->tp_basicsize;
         at += WORD_BYTES) {
        if (word_at(object, at) == ADDRESS(specimen(s, field))) {
            found = at;
            matches++;
        }
    }
    expect(s, matches == 1, field);
    return found;
}

static size_t state_offset(search *s)
{
    PyObject *futures[] = {specimen(s, "pending"), specimen(s, "cancelled"),
                           specimen(s, "finished")};
    size_t size = s->missing == NULL ? (size_t)Py_TYPE(futures[0])->tp_basicsize : 0;
    for (size_t at = sizeof(PyObject); at < size; at += sizeof(int32_t)) {
        int32_t states[3];
        for (int i = 0; i < 3; i++) {
            memcpy(&states[i], (char *)futures[i] + at, sizeof states[i]);
        }
        if (states[0] == 0 && states[1] == 1 && states[2] == 2) {
            return at;
        }
    }
    return expect(s, false, "state");
}

static void learn_objects(search *s, asyncio_layout *to)
{
    to->task_type = keep((PyObject *)Py_TYPE(specimen(s, "task")));
    to->future_type = keep((PyObject *)Py_TYPE(specimen(s, "pending")));
    to->partial_type = keep((PyObject *)Py_TYPE(specimen(s, "partial")));
    to->gathering_type = keep(specimen(s, "gathering_type"));
    to->future_bytes = (size_t)Py_TYPE(specimen(s, "pending"))->tp_basicsize;
    to->task_bytes = (size_t)Py_TYPE(specimen(s, "task"))->tp_basicsize;

    to->loop = offset_of(s, "task", "loop");
    to->first_callback = offset_of(s, "task", "first_callback");
    to->more_callbacks = offset_of(s, "task", "more_callbacks");
    to->coroutine = offset_of(s, "task", "coroutine");
    to->name = offset_of(s, "task", "name");
    to->context = offset_of(s, "task", "context");
    to->state = state_offset(s);
    to->partial_arguments = offset_of(s, "partial", "partial_arguments");
    expect(s, offset_of(s, "partial", "partial_function") == sizeof(PyObject), "partial");

    /* Searching for this one would mean running the specimen, maybe inside one of the application's
     * tasks. It has always come just before the coroutine, and each link that we follow checks it.
     */
    to->waiter = to->coroutine - WORD_BYTES;
    expect(s, s->missing != NULL || word_at(specimen(s, "task"), to->waiter) == 0, "waiter");
}

static Py_ssize_t list_size(search *s, const char *name, Py_ssize_t most)
{
    PyObject *list = specimen(s, name);
    return expect(s, PyList_Check(list) && PyList_GET_SIZE(list) <= most, name)
               ? PyList_GET_SIZE(list)
               : 0;
}

static closure_link link_of(search *s, PyObject *pair)
{
    PyObject *code;
    Py_ssize_t cell;
    if (!expect(s, PyArg_ParseTuple(pair, "On", &code, &cell), "a closure")) {
        return (closure_link){0};
    }
    return (closure_link){keep(code), (size_t)cell};
}

static void learn_functions(search *s, asyncio_layout *to)
{
    for (Py_ssize_t i = 0; i < list_size(s, "wrappers", MAX_WRAPPER_TYPES); i++) {
        PyObject *wrapper = Py_None;
        PyObject *wrapped = NULL;
        PyObject *pair = PyList_GET_ITEM(specimen(s, "wrappers"), i);
        expect(s,
               PyArg_ParseTuple(pair, "OO", &wrapper, &wrapped) &&
                   word_at(wrapper, sizeof(PyObject)) == ADDRESS(wrapped),
               "what an awaitable wraps");
        to->wrapper_types[i] = keep((PyObject *)Py_TYPE(wrapper));
    }
    for (Py_ssize_t i = 0; i < list_size(s, "relays", MAX_RELAYS); i++) {
        to->relays[i] = link_of(s, PyList_GET_ITEM(specimen(s, "relays"), i));
    }
    for (Py_ssize_t i = 0; i < list_size(s, "waits_on_argument", MAX_WAITING_FUNCTIONS); i++) {
        to->waits_on_argument[i] = keep(PyList_GET_ITEM(specimen(s, "waits_on_argument"), i));
    }
    to->shield = link_of(s, specimen(s, "shield"));
    to->job = link_of(s, specimen(s, "job"));
    closure_link handle = link_of(s, specimen(s, "handle_variable"));
    to->run_once = handle.code;
    to->handle_variable = handle.cell;
    to->end_time_variable = link_of(s, specimen(s, "end_time_variable")).cell;
    to->run_handle = keep(specimen(s, "run_handle"));
    to->run_forever = keep(specimen(s, "run_forever"));
    to->release_waiter = keep(specimen(s, "release_waiter"));
    to->group_callback = keep(specimen(s, "group_callback"));
    to->group_exit = keep(specimen(s, "group_exit"));
    to->get_running_loop = Py_NewRef(specimen(s, "get_running_loop"));
    to->get_name = Py_NewRef(specimen(s, "get_name"));
}

#if PY_AT_LEAST(14)
/* The table that _asyncio keeps for debuggers. The last pointer in its module state leads to it. */
typedef struct {
    uint64_t task_size, task_name, awaited_by, is_task, awaited_by_is_set, task_coroutine,
        task_node;
    uint64_t interpreter_size, interpreter_ring;
    uint64_t thread_size, thread_loop, thread_task, thread_ring;
} debug_table;

static void learn_registry(search *s, snapshot *snap, asyncio_layout *to)
{
    PyObject *module = specimen(s, "module");
    const PyModuleDef *definition = PyModule_GetDef(module);
    const debug_table *table = NULL;
    if (definition != NULL && definition->m_size >= WORD_BYTES) {
        uintptr_t last =
            word_at(PyModule_GetState(module), (size_t)definition->m_size - WORD_BYTES);
        table = snapshot_get(snap, last, sizeof *table, 0);
    }
    if (table == NULL || table->task_name != to->name || table->task_coroutine != to->coroutine) {
        expect(s, false, "its table of offsets");
        return;
    }
    to->task_node = table->task_node;
    to->orphans_ring = layout.interpreter + table->interpreter_ring;
    to->thread_loop = table->thread_loop;
    to->thread_task = table->thread_task;
    to->thread_ring = table->thread_ring;
    to->thread_bytes = table->thread_ring + sizeof(struct llist_node);
    expect(s, to->thread_loop < to->thread_ring && to->thread_task < to->thread_ring, "the loop");
}
#else
static void learn_registry(search *s, snapshot *snap, asyncio_layout *to)
{
    (void)snap;
    to->task_set = keep(specimen(s, "task_set"));
    to->current_tasks = keep(specimen(s, "current_tasks"));
    expect(s, PySet_CheckExact(specimen(s, "task_set")), "task_set");
    expect(s, PyDict_CheckExact(specimen(s, "current_tasks")), "current_tasks");
#if PY_AT_LEAST(13)
    to->thread_loop = _PyRuntime.debug_offsets.thread_state.size;
    to->thread_bytes = to->thread_loop + WORD_BYTES;
#endif
}
#endif

/* Done in C, so that no signal handler can run while the thread names the wrong loop. */
static void check_running_loop(search *s, snapshot *snap, const asyncio_layout *with)
{
    PyObject *set_running_loop = specimen(s, "set_running_loop");
    PyObject *loop = specimen(s, "loop");
    PyObject *before = PyObject_CallNoArgs(with->get_running_loop);
    if (!expect(s, before != NULL, "the running loop")) {
        return;
    }
    Py_XDECREF(PyObject_CallOneArg(set_running_loop, loop));
    PyErr_Clear();
    thread_state self = {.copy = PyThreadState_Get()};
    expect(s, thread_running_loop(snap, with, &self) == ADDRESS(loop), "the running loop");
    Py_XDECREF(PyObject_CallOneArg(set_running_loop, before));
    Py_DECREF(before);
}

const char *asyncio_layout_learn(snapshot *snap, PyObject *specimens)
{
    asyncio_layout *learnt = calloc(1, sizeof *learnt);
    if (learnt == NULL) {
        return "memory";
    }
    search s = {specimens, NULL};
    learn_objects(&s, learnt);
    learn_functions(&s, learnt);
    learn_registry(&s, snap, learnt);
    if (s.missing == NULL) {
        check_running_loop(&s, snap, learnt);
    }
    PyErr_Clear();
    if (s.missing == NULL) {
        learnt->superseded = published;
        published = learnt;
    } else {
        free(learnt);
    }
    return s.missing;
}

void queue_frames_learn(PyObject *caller, PyObject *callee)
{
    queue_callee = keep(callee);
    queue_caller = keep(caller);
}

queue_frames queue_frames_get(void)
{
    return (queue_frames){queue_caller, queue_callee};
}
