#include "interp/cpython.h"

#include "interp/asyncio/loop_handles.h"

#include "interp/known_code.h"
#include "os/clock.h"

enum {
    MAX_HANDLE_BYTES = 256
};

#define LATEST_DEADLINE_S 9e9 /* as many nanoseconds as an int64_t holds */

uintptr_t loop_ready_queue(snapshot *snap, const asyncio_layout *asyncio, uintptr_t loop)
{
    return type_derives_from(snap, object_type(snap, loop), asyncio->loop_type)
               ? object_member_value(snap, loop, asyncio->ready_queue)
               : 0;
}

static uintptr_t bound_object(snapshot *snap, uintptr_t callback)
{
    uintptr_t type = object_type(snap, callback);
    if (type == ADDRESS(&PyCFunction_Type) || type == ADDRESS(&PyCMethod_Type)) {
        return snapshot_word(snap, callback, offsetof(PyCFunctionObject, m_self));
    }
    return object_field(snap, callback, &PyMethod_Type, offsetof(PyMethodObject, im_self));
}

static bool is_function(snapshot *snap, uintptr_t object)
{
    return object_type(snap, object) == ADDRESS(&PyFunction_Type) ||
           bound_object(snap, object) != 0;
}

static bool is_call(snapshot *snap, uintptr_t handle, size_t at)
{
    uintptr_t arguments = snapshot_word(snap, handle, at + WORD_BYTES);
    return object_type(snap, arguments) == ADDRESS(&PyTuple_Type) &&
           is_function(snap, snapshot_word(snap, handle, at));
}

static bool is_float(snapshot *snap, uintptr_t handle, size_t at)
{
    return object_type(snap, snapshot_word(snap, handle, at + WORD_BYTES)) ==
           ADDRESS(&PyFloat_Type);
}

/* The offset of the only two adjacent words that pass the test, in an object of that class. */
static size_t find_pair(snapshot *snap, uintptr_t object, const char *class_name,
                        bool (*test)(snapshot *, uintptr_t, size_t))
{
    size_t deferrals = snapshot_deferrals(snap);
    uintptr_t type = object_type(snap, object);
    size_t bytes = type_is_named(snap, type, class_name)
                       ? snapshot_word(snap, type, offsetof(PyTypeObject, tp_basicsize))
                       : 0;
    size_t found = 0;
    size_t matches = 0;
    for (size_t at = sizeof(PyObject); bytes <= MAX_HANDLE_BYTES && at + WORD_BYTES < bytes;
         at += WORD_BYTES) {
        if (test(snap, object, at)) {
            found = at;
            matches++;
        }
    }
    return matches == 1 && snapshot_deferrals(snap) == deferrals ? found : 0;
}

static handle_subjects subjects_of(snapshot *snap, uintptr_t handle, size_t callback,
                                   size_t arguments)
{
    return (handle_subjects){bound_object(snap, snapshot_word(snap, handle, callback)),
                             tuple_item(snap, snapshot_word(snap, handle, arguments), 0)};
}

handle_subjects handle_read(snapshot *snap, const asyncio_layout *asyncio,
                            compiled_handles *compiled, uintptr_t handle)
{
    const PyObject *copy = snapshot_get(snap, handle, sizeof *copy, OBJECT_AHEAD_BYTES);
    if (copy == NULL || object_was_freed(copy)) {
        return (handle_subjects){0};
    }
    uintptr_t type = ADDRESS(copy->ob_type);
    if (type != compiled->handle_type && type != asyncio->timer_type &&
        !type_derives_from(snap, type, asyncio->handle_type)) {
        size_t callback = find_pair(snap, handle, "uvloop.loop.Handle", is_call);
        if (callback == 0) {
            return (handle_subjects){0};
        }
        compiled->handle_type = type;
        compiled->callback = callback;
    }
    return type == compiled->handle_type
               ? subjects_of(snap, handle, compiled->callback, compiled->callback + WORD_BYTES)
               : subjects_of(snap, handle, asyncio->handle_callback, asyncio->handle_arguments);
}

int64_t sleep_deadline_ns(snapshot *snap, const asyncio_layout *asyncio, compiled_handles *compiled,
                          const task_frame *innermost)
{
    if (innermost == NULL || !code_has_role(innermost->at.code->address, ROLE_SLEEPS)) {
        return 0;
    }
    uintptr_t timer = task_frame_known_variable(snap, innermost);
    uintptr_t type = object_type(snap, timer);
    if (type != asyncio->timer_type && type != compiled->timer_type) {
        size_t before = find_pair(snap, timer, "uvloop.loop.TimerHandle", is_float);
        if (before == 0) {
            return 0;
        }
        compiled->timer_type = type;
        compiled->when = before + WORD_BYTES;
    }
    uintptr_t when = snapshot_word(
        snap, timer, type == asyncio->timer_type ? asyncio->timer_when : compiled->when);
    uintptr_t bits = object_field(snap, when, &PyFloat_Type, offsetof(PyFloatObject, ob_fval));
    double seconds;
    memcpy(&seconds, &bits, sizeof seconds);
    return seconds > 0 && seconds < LATEST_DEADLINE_S ? (int64_t)(seconds * NS_PER_S) : 0;
}
