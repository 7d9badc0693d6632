#include "interp/cpython.h"

#include "interp/asyncio/task_links.h"

#include "interp/stack/frames.h"

enum {
    MAX_FUTURES_FOLLOWED = 128,
    MAX_MEMBERS = 16, /* a larger gather() or wait() is classified by a sample of this size */
};

/* The futures that a search has found, in order. Each is added only once, which breaks cycles. */
typedef struct {
    uintptr_t futures[MAX_FUTURES_FOLLOWED];
    size_t count;
} worklist;

static void worklist_add(worklist *list, uintptr_t future)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->futures[i] == future) {
            return;
        }
    }
    if (future != 0 && list->count < MAX_FUTURES_FOLLOWED) {
        list->futures[list->count++] = future;
    }
}

static size_t callbacks_of(snapshot *snap, const future_head *future,
                           uintptr_t callbacks[MAX_PARENTS])
{
    size_t total;
    callbacks[0] = future->first_callback;
    size_t count = 1;
    if (future->more_callbacks != 0) {
        count += collection_members(snap, future->more_callbacks, callbacks + 1, MAX_PARENTS - 1,
                                    &total);
    }
    for (size_t i = 1; i < count; i++) {
        callbacks[i] = tuple_item(snap, callbacks[i], 0);
    }
    return count;
}

static uintptr_t follow_closure(snapshot *snap, uintptr_t callback, const closure_link *link)
{
    if (link->code == 0 || object_type(snap, callback) != ADDRESS(&PyFunction_Type) ||
        snapshot_word(snap, callback, offsetof(PyFunctionObject, func_code)) != link->code) {
        return 0;
    }
    uintptr_t closure = snapshot_word(snap, callback, offsetof(PyFunctionObject, func_closure));
    uintptr_t cell = tuple_item(snap, closure, link->cell);
    return object_field(snap, cell, &PyCell_Type, offsetof(PyCellObject, ob_ref));
}

/* The outer future that `callback` completes when the future that it is attached to is done. */
static uintptr_t outer_future(snapshot *snap, const asyncio_layout *asyncio, uintptr_t callback)
{
    uintptr_t type = object_type(snap, callback);
    if (type == ADDRESS(&PyMethod_Type) &&
        snapshot_word(snap, callback, offsetof(PyMethodObject, im_func)) ==
            asyncio->group_callback) {
        uintptr_t group = snapshot_word(snap, callback, offsetof(PyMethodObject, im_self));
        return object_attribute(snap, group, layout.keys.group_waiter).value;
    }
    if (type == asyncio->partial_type &&
        snapshot_word(snap, callback, sizeof(PyObject)) == asyncio->release_waiter) {
        return tuple_item(snap, snapshot_word(snap, callback, asyncio->partial_arguments), 0);
    }
    uintptr_t outer = 0;
    for (size_t i = 0; i < MAX_FORWARDERS && outer == 0; i++) {
        outer = follow_closure(snap, callback, &asyncio->forwarders[i]);
    }
    return outer;
}

/* The task that `callback` wakes from awaiting `future`. */
static uintptr_t woken_task(snapshot *snap, const asyncio_layout *asyncio, uintptr_t callback,
                            uintptr_t future)
{
    future_head task;
    return object_type(snap, callback) == ADDRESS(&PyCFunction_Type) &&
                   future_read(snap, asyncio,
                               snapshot_word(snap, callback, offsetof(PyCFunctionObject, m_self)),
                               &task) &&
                   task.waiter == future
               ? task.address
               : 0;
}

size_t task_find_parents(snapshot *snap, const asyncio_layout *asyncio, const future_head *task,
                         uintptr_t *first)
{
    worklist outers;
    worklist parents;
    outers.count = parents.count = 0;
    worklist_add(&outers, task->address);
    for (size_t i = 0; i < outers.count; i++) {
        future_head future = *task;
        if (i > 0 && !future_read(snap, asyncio, outers.futures[i], &future)) {
            continue;
        }
        uintptr_t callbacks[MAX_PARENTS];
        size_t count = callbacks_of(snap, &future, callbacks);
        for (size_t k = 0; k < count; k++) {
            worklist_add(&parents, woken_task(snap, asyncio, callbacks[k], future.address));
            worklist_add(&outers, outer_future(snap, asyncio, callbacks[k]));
        }
    }
    *first = parents.count > 0 ? parents.futures[0] : 0;
    return parents.count < MAX_PARENTS ? parents.count : MAX_PARENTS;
}

/* Adds the members of a list or a set. Returns whether some were left out. */
static bool add_members(snapshot *snap, worklist *list, uintptr_t collection)
{
    uintptr_t members[MAX_MEMBERS];
    size_t total;
    size_t count = collection_members(snap, collection, members, MAX_MEMBERS, &total);
    for (size_t i = 0; i < count; i++) {
        worklist_add(list, members[i]);
    }
    return total > count;
}

/* The future that this one wraps. asyncio installs a first callback that refers to it when it
 * creates the wrapper. If there is only one callback, it is just the awaiting task's wakeup. */
static uintptr_t inner_future(snapshot *snap, const future_head *future, const closure_link *link)
{
    return future->more_callbacks != 0 ? follow_closure(snap, future->first_callback, link) : 0;
}

awaited_kind task_find_awaited(snapshot *snap, const asyncio_layout *asyncio,
                               const future_head *task, uintptr_t code, uintptr_t frame,
                               queued_test is_queued)
{
    future_head future;
    if (!future_read(snap, asyncio, task->waiter, &future) || !future.is_pending) {
        return AWAITS_OTHER;
    }
    if (code == asyncio->group_exit) {
        return AWAITS_TASK;
    }
    worklist inners;
    inners.count = 0;
    bool has_unseen = false;
    worklist_add(&inners, task->waiter);
    for (size_t i = 0; i < MAX_WAITING_FUNCTIONS; i++) {
        if (code != 0 && code == asyncio->waits_on_argument[i]) {
            uintptr_t awaited = frame_variable(snap, frame, 0);
            worklist_add(&inners, awaited);
            has_unseen = add_members(snap, &inners, awaited);
        }
    }
    awaited_kind kind = AWAITS_OTHER;
    bool saw_finished_task = false;
    bool saw_pending_member = false;
    for (size_t i = 0; i < inners.count; i++) {
        if (!future_read(snap, asyncio, inners.futures[i], &future)) {
            continue;
        }
        if (future.is_task && future.is_pending) {
            return AWAITS_TASK;
        }
        saw_finished_task |= future.is_task;
        saw_pending_member |= i > 0 && future.is_pending && future.type != asyncio->gathering_type;
        if (future.is_pending && future.type == asyncio->gathering_type) {
            uintptr_t children = object_attribute(snap, future.address, layout.keys.children).value;
            has_unseen |= add_members(snap, &inners, children);
        } else if (future.is_pending) {
            worklist_add(&inners, inner_future(snap, &future, &asyncio->shield));
            uintptr_t job = inner_future(snap, &future, &asyncio->job);
            kind = job != 0 && is_queued(job) ? AWAITS_QUEUED_JOB : kind;
        }
    }
    /* If no pending member is in our sample, assume they are tasks, like the finished ones. */
    return has_unseen && saw_finished_task && !saw_pending_member ? AWAITS_TASK : kind;
}
