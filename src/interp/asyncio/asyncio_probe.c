#include "interp/cpython.h"

#include "interp/asyncio/asyncio_probe.h"

#include "base/private_heap.h"
#include "interp/asyncio/tasks.h"

typedef struct {
    PyObject *probes;
    const char *missing; /* the first thing that was not found */
} search;

static bool expect(search *s, bool condition, const char *what)
{
    if (!condition && s->missing == NULL) {
        s->missing = what;
    }
    return condition;
}

static PyObject *probe(search *s, const char *name)
{
    PyObject *object = PyDict_GetItemString(s->probes, name);
    return expect(s, object != NULL, name) ? object : Py_None;
}

static uintptr_t retain(PyObject *object)
{
    return object == Py_None ? 0 : ADDRESS(Py_NewRef(object));
}

/* The offset of the only pointer to the probe `field` inside the probe `holder`. */
static size_t offset_of(search *s, const char *holder, const char *field)
{
    PyObject *object = probe(s, holder);
    size_t found = 0;
    size_t matches = 0;
    for (size_t at = sizeof(PyObject); at < (size_t)Py_TYPE(object)->tp_basicsize;
         at += WORD_BYTES) {
        if (word_at(object, at) == ADDRESS(probe(s, field))) {
            found = at;
            matches++;
        }
    }
    expect(s, matches == 1, field);
    return found;
}

static size_t state_offset(search *s)
{
    PyObject *futures[] = {probe(s, "pending"), probe(s, "cancelled"), probe(s, "finished")};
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

static void learn_objects(search *s, asyncio_layout *out)
{
    out->task_type = retain((PyObject *)Py_TYPE(probe(s, "task")));
    out->future_type = retain((PyObject *)Py_TYPE(probe(s, "pending")));
    out->partial_type = retain((PyObject *)Py_TYPE(probe(s, "partial")));
    out->gathering_type = retain(probe(s, "gathering_type"));
    out->future_bytes = (size_t)Py_TYPE(probe(s, "pending"))->tp_basicsize;
    out->task_bytes = (size_t)Py_TYPE(probe(s, "task"))->tp_basicsize;

    out->loop = offset_of(s, "task", "loop");
    out->first_callback = offset_of(s, "task", "first_callback");
    out->more_callbacks = offset_of(s, "task", "more_callbacks");
    out->coroutine = offset_of(s, "task", "coroutine");
    out->name = offset_of(s, "task", "name");
    out->context = offset_of(s, "task", "context");
    out->state = state_offset(s);
    out->partial_arguments = offset_of(s, "partial", "partial_arguments");
    expect(s, offset_of(s, "partial", "partial_function") == sizeof(PyObject), "partial");

    /* To search for the waiter we would have to run the probe task, possibly inside an application
     * task. It has always been just before the coroutine, and woken_task() checks each link. */
    out->waiter = out->coroutine - WORD_BYTES;
    expect(s, s->missing != NULL || word_at(probe(s, "task"), out->waiter) == 0, "waiter");
}

static Py_ssize_t list_size(search *s, const char *name, Py_ssize_t max)
{
    PyObject *list = probe(s, name);
    return expect(s, PyList_Check(list) && PyList_GET_SIZE(list) <= max, name)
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
    return (closure_link){retain(code), (size_t)cell};
}

static void learn_functions(search *s, asyncio_layout *out)
{
    for (Py_ssize_t i = 0; i < list_size(s, "wrappers", MAX_WRAPPER_TYPES); i++) {
        PyObject *wrapper = Py_None;
        PyObject *wrapped = NULL;
        PyObject *pair = PyList_GET_ITEM(probe(s, "wrappers"), i);
        expect(s,
               PyArg_ParseTuple(pair, "OO", &wrapper, &wrapped) &&
                   word_at(wrapper, sizeof(PyObject)) == ADDRESS(wrapped),
               "what an awaitable wraps");
        out->wrapper_types[i] = retain((PyObject *)Py_TYPE(wrapper));
    }
    for (Py_ssize_t i = 0; i < list_size(s, "relays", MAX_FORWARDERS); i++) {
        out->forwarders[i] = link_of(s, PyList_GET_ITEM(probe(s, "relays"), i));
    }
    for (Py_ssize_t i = 0; i < list_size(s, "waits_on_argument", MAX_WAITING_FUNCTIONS); i++) {
        out->waits_on_argument[i] = retain(PyList_GET_ITEM(probe(s, "waits_on_argument"), i));
    }
    out->shield = link_of(s, probe(s, "shield"));
    out->job = link_of(s, probe(s, "job"));
    closure_link handle = link_of(s, probe(s, "handle_variable"));
    out->run_once = handle.code;
    out->handle_variable = handle.cell;
    out->end_time_variable = link_of(s, probe(s, "end_time_variable")).cell;
    out->run_handle = retain(probe(s, "run_handle"));
    out->run_forever = retain(probe(s, "run_forever"));
    out->release_waiter = retain(probe(s, "release_waiter"));
    out->group_callback = retain(probe(s, "group_callback"));
    out->group_exit = retain(probe(s, "group_exit"));
    out->get_running_loop = Py_NewRef(probe(s, "get_running_loop"));
    out->get_name = Py_NewRef(probe(s, "get_name"));
}

#if PY_AT_LEAST(14)
/* The offsets that _asyncio gives debuggers. The last word of its module state points here. */
typedef struct {
    uint64_t task_size, task_name, awaited_by, is_task, awaited_by_is_set, task_coroutine,
        task_node;
    uint64_t interpreter_size, interpreter_ring;
    uint64_t thread_size, thread_loop, thread_task, thread_ring;
} debug_table;

static void learn_registry(search *s, snapshot *snap, asyncio_layout *out)
{
    PyObject *module = probe(s, "module");
    const PyModuleDef *definition = PyModule_GetDef(module);
    const debug_table *table = NULL;
    if (definition != NULL && definition->m_size >= WORD_BYTES) {
        uintptr_t last =
            word_at(PyModule_GetState(module), (size_t)definition->m_size - WORD_BYTES);
        table = snapshot_get(snap, last, sizeof *table, 0);
    }
    if (table == NULL || table->task_name != out->name || table->task_coroutine != out->coroutine) {
        expect(s, false, "its table of offsets");
        return;
    }
    out->task_node = table->task_node;
    out->orphans_ring = layout.interpreter + table->interpreter_ring;
    out->thread_loop = table->thread_loop;
    out->thread_task = table->thread_task;
    out->thread_ring = table->thread_ring;
    out->thread_bytes = table->thread_ring + sizeof(struct llist_node);
    expect(s, out->thread_loop < out->thread_ring && out->thread_task < out->thread_ring,
           "the loop");
}
#else
static void learn_registry(search *s, snapshot *snap, asyncio_layout *out)
{
    (void)snap;
    out->task_set = retain(probe(s, "task_set"));
    out->current_tasks = retain(probe(s, "current_tasks"));
    expect(s, PySet_CheckExact(probe(s, "task_set")), "task_set");
    expect(s, PyDict_CheckExact(probe(s, "current_tasks")), "current_tasks");
#if PY_AT_LEAST(13)
    out->thread_loop = _PyRuntime.debug_offsets.thread_state.size;
    out->thread_bytes = out->thread_loop + WORD_BYTES;
#endif
}
#endif

/* This is in C so that no Python signal handler can run while the thread has the wrong loop set. */
static void check_running_loop(search *s, snapshot *snap, const asyncio_layout *asyncio)
{
    PyObject *set_running_loop = probe(s, "set_running_loop");
    PyObject *loop = probe(s, "loop");
    PyObject *before = PyObject_CallNoArgs(asyncio->get_running_loop);
    if (!expect(s, before != NULL, "the running loop")) {
        return;
    }
    Py_XDECREF(PyObject_CallOneArg(set_running_loop, loop));
    PyErr_Clear();
    thread_state self = {.copy = PyThreadState_Get()};
    expect(s, thread_running_loop(snap, asyncio, &self) == ADDRESS(loop), "the running loop");
    Py_XDECREF(PyObject_CallOneArg(set_running_loop, before));
    Py_DECREF(before);
}

const char *asyncio_layout_learn(snapshot *snap, PyObject *probes)
{
    asyncio_layout *learnt = private_calloc(1, sizeof *learnt);
    if (learnt == NULL) {
        return "memory";
    }
    search s = {probes, NULL};
    learn_objects(&s, learnt);
    learn_functions(&s, learnt);
    learn_registry(&s, snap, learnt);
    if (s.missing == NULL) {
        check_running_loop(&s, snap, learnt);
    }
    PyErr_Clear();
    if (s.missing == NULL) {
        learnt->superseded = learnt_asyncio;
        learnt_asyncio = learnt;
    } else {
        private_free(learnt);
    }
    return s.missing;
}

void queue_frames_learn(PyObject *caller, PyObject *callee)
{
    learnt_queue_frames.callee = retain(callee);
    learnt_queue_frames.caller = retain(caller);
}
