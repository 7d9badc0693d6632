#include "interp/cpython.h"

#include "interp/asyncio/asyncio_probe.h"

#include "base/private_heap.h"
#include "interp/asyncio/tasks.h"
#include "interp/births.h"

enum {
    MAX_LOOPS_NOTED = 4
};

/* The offset of the only pointer to the probe `field` inside the probe `holder`. */
static size_t offset_of(examples *from, const char *holder, const char *field)
{
    PyObject *object = example(from, holder);
    size_t found = 0;
    size_t matches = 0;
    for (size_t at = sizeof(PyObject); at < (size_t)Py_TYPE(object)->tp_basicsize;
         at += WORD_BYTES) {
        if (word_at(object, at) == ADDRESS(example(from, field))) {
            found = at;
            matches++;
        }
    }
    expect(from, matches == 1, field);
    return found;
}

static size_t state_offset(examples *from)
{
    PyObject *futures[] = {example(from, "pending"), example(from, "cancelled"),
                           example(from, "finished")};
    size_t size = from->missing == NULL ? (size_t)Py_TYPE(futures[0])->tp_basicsize : 0;
    for (size_t at = sizeof(PyObject); at < size; at += sizeof(int32_t)) {
        int32_t states[3];
        for (int i = 0; i < 3; i++) {
            memcpy(&states[i], (char *)futures[i] + at, sizeof states[i]);
        }
        if (states[0] == 0 && states[1] == 1 && states[2] == 2) {
            return at;
        }
    }
    return expect(from, false, "state");
}

static void learn_objects(examples *from, asyncio_layout *out)
{
    out->task_type = retain((PyObject *)Py_TYPE(example(from, "task")));
    out->future_type = retain((PyObject *)Py_TYPE(example(from, "pending")));
    out->partial_type = retain((PyObject *)Py_TYPE(example(from, "partial")));
    out->gathering_type = retain(example(from, "gathering_type"));
    out->future_bytes = (size_t)Py_TYPE(example(from, "pending"))->tp_basicsize;
    out->task_bytes = (size_t)Py_TYPE(example(from, "task"))->tp_basicsize;

    out->loop = offset_of(from, "task", "loop");
    out->first_callback = offset_of(from, "task", "first_callback");
    out->more_callbacks = offset_of(from, "task", "more_callbacks");
    out->coroutine = offset_of(from, "task", "coroutine");
    out->name = offset_of(from, "task", "name");
    out->context = offset_of(from, "task", "context");
    out->state = state_offset(from);
    out->partial_arguments = offset_of(from, "partial", "partial_arguments");
    expect(from, offset_of(from, "partial", "partial_function") == sizeof(PyObject), "partial");

    /* To search for the waiter we would have to run the probe task, possibly inside an application
     * task. It has always been just before the coroutine, and task_find_parents() checks each link.
     */
    out->waiter = out->coroutine - WORD_BYTES;
    expect(from, from->missing != NULL || word_at(example(from, "task"), out->waiter) == 0,
           "waiter");
}

static closure_link link_of(examples *from, PyObject *pair)
{
    PyObject *code;
    Py_ssize_t cell;
    if (!expect(from, PyArg_ParseTuple(pair, "On", &code, &cell), "a closure")) {
        return (closure_link){0};
    }
    return (closure_link){retain(code), (size_t)cell};
}

static object_member member(examples *from, const char *name)
{
    return member_of(from, example(from, name));
}

static void learn_python_objects(examples *from, asyncio_layout *out)
{
    out->python_future_type = retain(example(from, "python_future_type"));
    out->python_task_type = retain(example(from, "python_task_type"));
    out->python.loop = member(from, "_loop");
    out->python.state = member(from, "_state");
    out->python.callbacks = member(from, "_callbacks");
    out->python.waiter = member(from, "_fut_waiter");
    out->python.coroutine = member(from, "_coro");
    out->python.name = member(from, "_name");
    out->python.context = member(from, "_context");
    out->results_queue = member(from, "_done");
    out->unfinished_results = member(from, "_todo");
    out->queue_getters = member(from, "_getters");
    out->task_set = retain(example(from, "task_set"));
    out->current_tasks = retain(example(from, "current_tasks"));
    expect(from, PySet_CheckExact(example(from, "task_set")), "task_set");
    expect(from, PyDict_CheckExact(example(from, "current_tasks")), "current_tasks");
}

static void learn_handles(examples *from, asyncio_layout *out)
{
    out->loop_type = retain(example(from, "loop_type"));
    out->handle_type = retain(example(from, "handle_type"));
    out->timer_type = retain(example(from, "timer_type"));
    out->ready_queue = member(from, "_ready");
    out->handle_callback = slot_of(from, "_callback");
    out->handle_arguments = slot_of(from, "_args");
    out->timer_when = slot_of(from, "_when");
}

static void learn_functions(examples *from, asyncio_layout *out)
{
    out->shield = link_of(from, example(from, "shield"));
    out->job = link_of(from, example(from, "job"));
    out->release_waiter = retain(example(from, "release_waiter"));
    out->get_running_loop = Py_NewRef(example(from, "get_running_loop"));
    out->get_name = Py_NewRef(example(from, "get_name"));
}

#if PY_AT_LEAST(14)
/* The offsets that _asyncio gives debuggers. The last word of its module state points here. */
typedef struct {
    uint64_t task_size, task_name, awaited_by, is_task, awaited_by_is_set, task_coroutine,
        task_node;
    uint64_t interpreter_size, interpreter_ring;
    uint64_t thread_size, thread_loop, thread_task, thread_ring;
} debug_table;

static void learn_registry(examples *from, snapshot *snap, asyncio_layout *out)
{
    PyObject *module = example(from, "module");
    const PyModuleDef *definition = PyModule_GetDef(module);
    const debug_table *table = NULL;
    if (definition != NULL && definition->m_size >= WORD_BYTES) {
        uintptr_t last =
            word_at(PyModule_GetState(module), (size_t)definition->m_size - WORD_BYTES);
        table = snapshot_get(snap, last, sizeof *table, 0);
    }
    if (table == NULL || table->task_name != out->name || table->task_coroutine != out->coroutine) {
        expect(from, false, "its table of offsets");
        return;
    }
    out->task_node = table->task_node;
    out->orphans_ring = layout.interpreter + table->interpreter_ring;
    out->thread_loop = table->thread_loop;
    out->thread_task = table->thread_task;
    out->thread_ring = table->thread_ring;
    out->thread_bytes = table->thread_ring + sizeof(struct llist_node);
    expect(from, out->thread_loop < out->thread_ring && out->thread_task < out->thread_ring,
           "the loop");
}
#else
static void learn_registry(examples *from, snapshot *snap, asyncio_layout *out)
{
    (void)from;
    (void)snap;
#if PY_AT_LEAST(13)
    out->thread_loop = _PyRuntime.debug_offsets.thread_state.size;
    out->thread_bytes = out->thread_loop + WORD_BYTES;
#else
    (void)out;
#endif
}
#endif

/* This is in C so that no Python signal handler can run while the thread has the wrong loop set. */
static void check_running_loop(examples *from, snapshot *snap, const asyncio_layout *asyncio)
{
    PyObject *set_running_loop = example(from, "set_running_loop");
    PyObject *loop = example(from, "loop");
    PyObject *before = PyObject_CallNoArgs(asyncio->get_running_loop);
    if (!expect(from, before != NULL, "the running loop")) {
        return;
    }
    Py_XDECREF(PyObject_CallOneArg(set_running_loop, loop));
    PyErr_Clear();
    thread_state self = {.copy = PyThreadState_Get()};
    expect(from, thread_running_loop(snap, asyncio, &self) == ADDRESS(loop), "the running loop");
    Py_XDECREF(PyObject_CallOneArg(set_running_loop, before));
    Py_DECREF(before);
}

static void note_wait(uintptr_t task)
{
    if (task != 0 && births_is_first_wait(task)) {
        births_add_wait(task);
    }
}

/* With several loops, finding ours would take a call. It does no harm to name their tasks too. */
static void note_running_tasks(const asyncio_layout *asyncio)
{
    if (asyncio->thread_task != 0) {
        note_wait(word_at(PyThreadState_Get(), asyncio->thread_task));
        return;
    }
    Py_ssize_t count = PyDict_GET_SIZE((PyObject *)asyncio->current_tasks);
    PyObject *task;
    Py_ssize_t position = 0;
    for (Py_ssize_t left = count <= MAX_LOOPS_NOTED ? count : 0;
         left > 0 && PyDict_Next((PyObject *)asyncio->current_tasks, &position, NULL, &task);
         left--) {
        note_wait(ADDRESS(task));
    }
}

static void note_birth(PyObject *future)
{
    const asyncio_layout *asyncio = learnt_asyncio;
    if (births_wants_waits()) {
        note_running_tasks(asyncio);
    }
    if (type_in_place_derives_from(Py_TYPE(future), asyncio->task_type)) {
        births_add(ref_of(ADDRESS(future), KIND_ASYNCIO));
    }
}

void asyncio_layout_learn(examples *from, snapshot *snap)
{
    asyncio_layout *learnt = private_calloc(1, sizeof *learnt);
    if (!expect(from, learnt != NULL, "memory")) {
        return;
    }
    learn_objects(from, learnt);
    learn_python_objects(from, learnt);
    learn_handles(from, learnt);
    learn_functions(from, learnt);
    learn_registry(from, snap, learnt);
    if (from->missing == NULL) {
        check_running_loop(from, snap, learnt);
    }
    if (from->missing != NULL) {
        private_free(learnt);
        return;
    }
    learnt->superseded = learnt_asyncio;
    learnt_asyncio = learnt;
    births_watch_c_class((PyObject *)learnt->future_type, KIND_ASYNCIO, note_birth);
    births_watch_python_class((PyObject *)learnt->python_task_type, KIND_ASYNCIO);
}
