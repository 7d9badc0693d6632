#include "interp/cpython.h"

#include "interp/greenlet/greenlet_probe.h"

#include "base/private_heap.h"
#include "interp/births.h"
#include "interp/gc_objects.h"
#include "interp/greenlet/greenlet_threads.h"
#include "interp/greenlet/greenlets.h"
#include "interp/known_code.h"
#include "interp/threads.h"
#include "os/self.h"

enum {
    BYTES_SEARCHED = 384,
    MAX_PARENTS = 256,
    MAX_WAIT_CLASSES = 8,
    STATE_OFFSET = sizeof(PyObject) + (2 * WORD_BYTES), /* after the weak references and the dict */
};

static _Atomic uintptr_t hub_type; /* gevent's. Those of eventlet are plain greenlets */
static _Atomic bool has_hubs;
static _Atomic int32_t listed_in_process;

/* For a greenlet that cannot be freed meanwhile. All zeros if it is being freed already. */
static greenlet_head head_in_place(uintptr_t object)
{
    greenlet_head head;
    uintptr_t state = word_at((const void *)object, STATE_OFFSET);
    return state != 0 && greenlet_of_copy((const void *)state, state, &head) ? head
                                                                             : (greenlet_head){0};
}

/* The thread that this greenlet belongs to, with no hub. All zeros if that has ended. */
static greenlet_thread thread_of(uintptr_t object)
{
    greenlet_head head = head_in_place(object);
    for (size_t i = 0; head.parent != 0 && i < MAX_PARENTS; i++) {
        head = head_in_place(head.parent);
    }
    const greenlet_layout *offsets = learnt_greenlet;
    if (head.state == 0 || word_at((const void *)head.state, 0) != offsets->main_vtable) {
        return (greenlet_thread){0};
    }
    uintptr_t state = word_at((const void *)head.state, offsets->main_thread);
    return state != 0 ? (greenlet_thread){.main = head.object, .state = state}
                      : (greenlet_thread){0};
}

static void note_own_thread(uintptr_t greenlet, bool is_hub)
{
    const PyThreadState *self = PyThreadState_Get();
    greenlet_thread thread = thread_of(greenlet);
    if (greenlet_threads_find(self->thread_id, self->id).hub == greenlet) {
        greenlet_threads_forget_hub(self->thread_id);
    }
    thread.hub = is_hub ? greenlet : 0;
    if (thread.main != 0) {
        greenlet_threads_note(self->thread_id, self->id, thread);
    }
    if (thread.main != 0 && is_hub) { /* it is a task from now on, and was made by no tp_new */
        births_add(ref_of(head_in_place(thread.main).state, KIND_GREENLET));
    }
}

/* Until __init__, a new greenlet's parent is the one that makes it. */
static void note_birth(PyObject *made)
{
    const py_frame *maker = thread_top_frame(PyThreadState_Get());
    bool is_hub = has_hubs && (type_in_place_derives_from(Py_TYPE(made), hub_type) ||
                               (maker != NULL && !frame_is_entry_shim(maker) &&
                                code_has_role(frame_code(maker), ROLE_MAKES_HUB)));
    note_own_thread(ADDRESS(made), is_hub);
    if (has_hubs) {
        births_add(ref_of(word_at(made, STATE_OFFSET), KIND_GREENLET));
    }
}

/* The offset of the first pointer to something. A later one may be in the next object. */
static size_t offset_of_value(examples *from, snapshot *snap, uintptr_t state, uintptr_t value,
                              const char *field)
{
    for (size_t at = WORD_BYTES; at < BYTES_SEARCHED; at += WORD_BYTES) {
        if (snapshot_word(snap, state + at, 0) == value) {
            return at;
        }
    }
    return expect(from, false, field);
}

static size_t offset_of(examples *from, snapshot *snap, uintptr_t state, const char *field)
{
    return offset_of_value(from, snap, state, ADDRESS(example(from, field)), field);
}

/* greenlet's state for a thread starts with its main greenlet and its current one. */
static size_t thread_offset(examples *from, snapshot *snap, uintptr_t main_state)
{
    for (size_t at = WORD_BYTES; at < BYTES_SEARCHED; at += WORD_BYTES) {
        uintptr_t thread = snapshot_word(snap, main_state + at, 0);
        if (snapshot_word(snap, thread, 0) == ADDRESS(example(from, "main")) &&
            snapshot_word(snap, thread, WORD_BYTES) == ADDRESS(example(from, "current"))) {
            return at;
        }
    }
    return expect(from, false, "the current greenlet");
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

void greenlet_layout_learn(examples *from, snapshot *snap)
{
    PyObject *probe = example(from, "greenlet");
    uintptr_t state = snapshot_word(snap, ADDRESS(probe), STATE_OFFSET);
    uintptr_t main_state = snapshot_word(snap, ADDRESS(example(from, "main")), STATE_OFFSET);
    greenlet_layout found = {
        .state = STATE_OFFSET,
        .vtable = snapshot_word(snap, state, 0),
        .main_vtable = snapshot_word(snap, main_state, 0),
        .object = offset_of(from, snap, state, "greenlet"),
        .main_object = offset_of(from, snap, main_state, "main"),
        .context = offset_of(from, snap, state, "context"),
        .top_frame = offset_of(from, snap, state, "frame"),
        .innermost = offset_of_value(from, snap, state,
                                     object_field(snap, ADDRESS(example(from, "frame")),
                                                  &PyFrame_Type, offsetof(PyFrameObject, f_frame)),
                                     "the innermost frame"),
        .parent = offset_of(from, snap, state, "parent"),
        .main_thread = thread_offset(from, snap, main_state),
    };
    found.bytes = larger(larger(found.object, found.main_object),
                         larger(found.parent,
                                larger(found.context, larger(found.top_frame, found.innermost)))) +
                  WORD_BYTES;
    greenlet_layout *learnt = from->missing == NULL ? private_malloc(sizeof *learnt) : NULL;
    if (expect(from, learnt != NULL, "memory")) {
        found.get_current = Py_NewRef(example(from, "get_current"));
        found.type = retain((PyObject *)Py_TYPE(probe));
        *learnt = found;
        learnt_greenlet = learnt;
        note_own_thread(ADDRESS(probe), false);
        births_watch_c_class((PyObject *)Py_TYPE(probe), KIND_GREENLET, note_birth);
    }
}

/* A borrowed reference, or 0. While the interpreter shuts down, greenlet may answer None. */
static uintptr_t current_greenlet(void)
{
    const greenlet_layout *offsets = learnt_greenlet;
    PyObject *current = PyObject_CallNoArgs(offsets->get_current);
    if (current == NULL) {
        PyErr_Clear();
        return 0;
    }
    bool is_greenlet = type_in_place_derives_from(Py_TYPE(current), offsets->type);
    Py_DECREF(current);
    return is_greenlet ? ADDRESS(current) : 0;
}

static task_ref ref_of_current(void)
{
    uintptr_t current = current_greenlet();
    return current != 0 ? ref_of(word_at((const void *)current, STATE_OFFSET), KIND_GREENLET) : 0;
}

task_ref greenlet_current_task(void)
{
    return has_hubs ? ref_of_current() : 0;
}

/* Asking for the current greenlet would add 3% to a trip through the hub, so it is done only once
 * between two ticks. Each has a data stack of its own. */
static void note_wait(void)
{
    if (!births_is_first_wait(ADDRESS(PyThreadState_Get()->datastack_chunk)) ||
        PyErr_Occurred() != NULL) {
        return;
    }
    task_ref current = ref_of_current();
    if (current != 0) {
        births_add_wait(current);
    }
}

void greenlet_waits_learn(examples *from)
{
    for (size_t i = 0;
         learnt_greenlet != NULL && i < example_count(from, "waits", MAX_WAIT_CLASSES); i++) {
        births_watch_waits(example_item(from, "waits", i), KIND_GREENLET, note_wait);
    }
}

void greenlet_hubs_learn(examples *from)
{
    const greenlet_layout *offsets = learnt_greenlet;
    if (!expect(from, offsets != NULL, "greenlet's layout")) {
        return;
    }
    if (PyType_Check(example(from, "hub_type"))) {
        hub_type = retain(example(from, "hub_type"));
    }
    if (type_in_place_derives_from(Py_TYPE(example(from, "hub")), offsets->type)) {
        note_own_thread(ADDRESS(example(from, "hub")), true);
    }
    greenlet_waits_learn(from);
    listed_in_process = process_id();
    has_hubs = true;
}

typedef struct {
    buffer *refs;
    buffer hubs; /* of greenlet_thread */
} found_greenlets;

static void add_greenlet(void *context, uintptr_t object)
{
    found_greenlets *found = context;
    uintptr_t state = head_in_place(object).state;
    if (state == 0) {
        return;
    }
    buffer_append(found->refs, &(task_ref){ref_of(state, KIND_GREENLET)}, sizeof(task_ref));
    if (type_in_place_derives_from(Py_TYPE((PyObject *)object), hub_type)) {
        greenlet_thread thread = thread_of(object);
        thread.hub = object;
        buffer_append(&found->hubs, &thread, sizeof thread);
    }
}

/* For a hub that may be older than our wrapper, and on any thread. */
static void note_hub(snapshot *snap, greenlet_thread thread)
{
    thread_list threads;
    uint64_t ident;
    greenlet_head hub;
    snapshot_reset(snap, false);
    if (thread.main == 0 || !thread_list_read(snap, &threads) ||
        !greenlet_read(snap, thread.hub, &hub) ||
        !int_value(snap, object_attribute(snap, thread.hub, layout.keys.thread_ident).value,
                   &ident)) {
        return;
    }
    /* One that was destroyed may still be referred to. */
    bool is_alive =
        hub.top_frame != 0 || snapshot_word(snap, thread.state, WORD_BYTES) == hub.object;
    if (is_alive || greenlet_threads_find(ident, 0).hub == 0) {
        greenlet_threads_note(ident, threads.last_id, thread);
    }
}

static void list_births(buffer *refs)
{
    births_reader births = {0};
    births_catch_up(&births);
    for (task_ref ref; (ref = births_read(&births, LOG_OF_BIRTHS)) != 0;) {
        if (ref_kind(ref) == KIND_GREENLET) {
            buffer_append(refs, &ref, sizeof ref);
        }
    }
}

/* For a child that has just been forked. Most only exec, and must not pay for a walk of the heap.
 */
static void list_recent(snapshot *snap, buffer *refs)
{
    list_births(refs);
    const PyThreadState *self = PyThreadState_Get();
    greenlet_head main;
    snapshot_reset(snap, false);
    if (greenlet_read(snap, greenlet_threads_find(self->thread_id, self->id).main, &main)) {
        buffer_append(refs, &(task_ref){ref_of(main.state, KIND_GREENLET)}, sizeof(task_ref));
    }
}

void greenlets_list(snapshot *snap, buffer *refs)
{
    if (!has_hubs) {
        return;
    }
    if (atomic_exchange(&listed_in_process, process_id()) != process_id()) {
        list_recent(snap, refs);
        return;
    }
    found_greenlets found = {.refs = refs};
    gc_visit_instances(snap, learnt_greenlet->type, add_greenlet, &found);
    for (size_t i = 0; i < BUFFER_COUNT(found.hubs, greenlet_thread); i++) {
        note_hub(snap, BUFFER_ITEMS(found.hubs, greenlet_thread)[i]);
    }
    buffer_free(&found.hubs);
}

void greenlets_search(snapshot *snap, buffer *refs)
{
    if (!has_hubs) {
        return;
    }
    list_births(refs);
    buffer objects = {0};
    gc_search_instances(snap, learnt_greenlet->type, &objects);
    for (size_t i = 0; i < BUFFER_COUNT(objects, uintptr_t); i++) {
        snapshot_reset(snap, false);
        uintptr_t state = snapshot_word(snap, BUFFER_ITEMS(objects, uintptr_t)[i], STATE_OFFSET);
        if (ref_address(state) != 0) {
            buffer_append(refs, &(task_ref){ref_of(ref_address(state), KIND_GREENLET)},
                          sizeof(task_ref));
        }
    }
    buffer_free(&objects);
}

uintptr_t current_greenlet_caller(uintptr_t *greenlet)
{
    const PyThreadState *self = PyThreadState_Get();
    greenlet_thread thread = greenlet_threads_find(self->thread_id, self->id);
    if (thread.main == 0) {
        return 0;
    }
    *greenlet = *greenlet != 0 ? *greenlet : current_greenlet();
    if (*greenlet == 0) {
        return 0;
    }
    uintptr_t parent = *greenlet != thread.hub ? head_in_place(*greenlet).parent : 0;
    uintptr_t top = parent != 0 && parent != thread.hub ? head_in_place(parent).top_frame : 0;
    *greenlet = parent;
    return top != 0 ? ADDRESS(((PyFrameObject *)top)->f_frame) : 0;
}
