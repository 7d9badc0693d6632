#include "interp/cpython.h"

#include "interp/asyncio/task_links.h"

#include "interp/known_code.h"
#include "interp/stack/frames.h"

enum {
    MAX_FUTURES_FOLLOWED = 128,
    MAX_MEMBERS = 16, /* a larger gather() or wait() is classified by a sample of this size */
    MAX_SLOTS_SEARCHED = 32,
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

static size_t callbacks_of(snapshot *snap, const task_head *future,
                           uintptr_t callbacks[MAX_PARENTS])
{
    size_t total;
    callbacks[0] = future->first_callback;
    size_t first = future->first_callback != 0;
    size_t count = first;
    if (future->more_callbacks != 0) {
        count += collection_members(snap, future->more_callbacks, callbacks + first,
                                    MAX_PARENTS - 1, &total);
    }
    for (size_t i = first; i < count; i++) {
        callbacks[i] = tuple_item(snap, callbacks[i], 0);
    }
    return count;
}

static uintptr_t function_code(snapshot *snap, uintptr_t function)
{
    return object_type(snap, function) == ADDRESS(&PyFunction_Type)
               ? snapshot_word(snap, function, offsetof(PyFunctionObject, func_code))
               : 0;
}

static uintptr_t closure_variable(snapshot *snap, uintptr_t function, size_t index)
{
    uintptr_t closure = snapshot_word(snap, function, offsetof(PyFunctionObject, func_closure));
    return object_field(snap, tuple_item(snap, closure, index), &PyCell_Type,
                        offsetof(PyCellObject, ob_ref));
}

/* What a callback does when its future is done, and to which object. */
typedef struct {
    code_role role;
    uintptr_t subject;
} callback_effect;

static callback_effect effect_of(snapshot *snap, const asyncio_layout *asyncio, uintptr_t callback)
{
    uintptr_t type = object_type(snap, callback);
    if (type == ADDRESS(&PyCFunction_Type)) {
        return (callback_effect){
            ROLE_WAKES_TASK, snapshot_word(snap, callback, offsetof(PyCFunctionObject, m_self))};
    }
    if (type == ADDRESS(&PyMethod_Type)) {
        uintptr_t function = snapshot_word(snap, callback, offsetof(PyMethodObject, im_func));
        return (callback_effect){known_code_at(function_code(snap, function)).role,
                                 snapshot_word(snap, callback, offsetof(PyMethodObject, im_self))};
    }
    if (type == asyncio->partial_type &&
        snapshot_word(snap, callback, sizeof(PyObject)) == asyncio->release_waiter) {
        uintptr_t arguments = snapshot_word(snap, callback, asyncio->partial_arguments);
        return (callback_effect){ROLE_COMPLETES_FUTURE, tuple_item(snap, arguments, 0)};
    }
    known_code known = known_code_at(function_code(snap, callback));
    return (callback_effect){known.role, known.role != ROLE_NONE
                                             ? closure_variable(snap, callback, known.variables[0])
                                             : 0};
}

/* The future on which a task waits for the next result of as_completed(). */
static uintptr_t result_waiter(snapshot *snap, const asyncio_layout *asyncio, uintptr_t subject)
{
    uintptr_t queue = object_member_value(snap, subject, asyncio->results_queue);
    uintptr_t getters =
        object_member_value(snap, queue != 0 ? queue : subject, asyncio->queue_getters);
    return deque_first(snap, getters);
}

parent_set task_find_parents(snapshot *snap, const asyncio_layout *asyncio, const task_head *task)
{
    worklist outers;
    parent_set parents;
    outers.count = parents.count = parents.group = 0;
    worklist_add(&outers, task->address);
    for (size_t i = 0; i < outers.count; i++) {
        task_head future = *task;
        if (i > 0 && !future_read(snap, asyncio, outers.futures[i], &future)) {
            continue;
        }
        uintptr_t callbacks[MAX_PARENTS];
        size_t count = callbacks_of(snap, &future, callbacks);
        for (size_t k = 0; k < count; k++) {
            callback_effect effect = effect_of(snap, asyncio, callbacks[k]);
            task_head woken;
            if (effect.role == ROLE_WAKES_TASK && parents.count < MAX_PARENTS &&
                future_read(snap, asyncio, effect.subject, &woken) &&
                woken.waiter == future.address) {
                parents.tasks[parents.count++] = woken.address;
            } else if (effect.role == ROLE_COMPLETES_FUTURE) {
                worklist_add(&outers, effect.subject);
            } else if (effect.role == ROLE_QUEUES_RESULT) {
                worklist_add(&outers, result_waiter(snap, asyncio, effect.subject));
            } else if (effect.role == ROLE_LEAVES_GROUP) {
                parents.group = effect.subject;
            }
        }
    }
    return parents;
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
static uintptr_t inner_future(snapshot *snap, const task_head *future, const closure_link *link)
{
    uintptr_t callbacks[MAX_PARENTS];
    return link->code != 0 && callbacks_of(snap, future, callbacks) > 1 &&
                   function_code(snap, callbacks[0]) == link->code
               ? closure_variable(snap, callbacks[0], link->cell)
               : 0;
}

/* The set of futures that as_completed() still waits for. Before 3.13 only its generator has that,
 * which is among the variables of the frame that loops over it, or on that frame's stack. */
static uintptr_t unfinished_results(snapshot *snap, const asyncio_layout *asyncio,
                                    const task_frame *waits)
{
    uintptr_t set = object_member_value(snap, task_frame_known_variable(snap, waits),
                                        asyncio->unfinished_results);
    const task_frame *loops = waits->caller;
    size_t slots =
        loops != NULL ? (loops->at.code->frame_bytes - FRAME_HEAD_BYTES) / WORD_BYTES : 0;
    for (size_t i = slots < MAX_SLOTS_SEARCHED ? slots : MAX_SLOTS_SEARCHED; i > 0 && set == 0;
         i--) {
        uintptr_t object = frame_variable(snap, loops->address, i - 1);
        const char *generator =
            object_type(snap, object) == ADDRESS(&PyGen_Type)
                ? snapshot_get(snap, object, GENERATOR_FRAME_OFFSET + FRAME_HEAD_BYTES, 0)
                : NULL;
        if (generator == NULL || !generator_is_suspended((const PyGenObject *)generator)) {
            continue;
        }
        known_code known =
            known_code_at(frame_code((const py_frame *)(generator + GENERATOR_FRAME_OFFSET)));
        if (known.role == ROLE_YIELDS_AS_COMPLETED) {
            set = cell_contents(
                snap, frame_variable(snap, object + GENERATOR_FRAME_OFFSET, known.variables[0]));
        }
    }
    return set;
}

/* Adds the futures that the innermost frames wait for. Returns whether some were left out. */
static bool add_arguments(snapshot *snap, const asyncio_layout *asyncio, worklist *list,
                          const task_frame *innermost)
{
    if (innermost != NULL && code_has_role(innermost->at.code->address, ROLE_WAITS_ON_ARGUMENT)) {
        uintptr_t awaited = task_frame_known_variable(snap, innermost);
        worklist_add(list, awaited);
        return add_members(snap, list, awaited);
    }
    const task_frame *caller = innermost != NULL ? innermost->caller : NULL;
    return caller != NULL && code_has_role(caller->at.code->address, ROLE_WAITS_FOR_RESULT) &&
           add_members(snap, list, unfinished_results(snap, asyncio, caller));
}

static void add_future(awaited_set *awaited, uintptr_t future)
{
    if (awaited->future_count < MAX_AWAITED_FUTURES) {
        awaited->futures[awaited->future_count] = future;
    }
    awaited->future_count++;
}

awaited_set task_find_awaited(snapshot *snap, const asyncio_layout *asyncio, const task_head *task,
                              const task_frame *innermost, queued_test is_queued)
{
    awaited_set awaited = {.kind = AWAITS_OTHER};
    task_head future;
    if (!future_read(snap, asyncio, task->waiter, &future) || !future.is_pending) {
        awaited.is_over = task_is_scheduled(snap, asyncio, task);
        return awaited;
    }
    worklist inners;
    inners.count = 0;
    worklist_add(&inners, task->waiter);
    bool has_unseen = add_arguments(snap, asyncio, &inners, innermost);
    bool saw_finished_task = false;
    bool saw_finished = false;
    for (size_t i = 0; i < inners.count; i++) {
        if (!future_read(snap, asyncio, inners.futures[i], &future)) {
            continue;
        }
        if (!future.is_pending) {
            saw_finished = true;
            saw_finished_task |= future.is_task;
        } else if (future.is_task && awaited.count == MAX_AWAITED_TASKS) {
            has_unseen = true;
            break;
        } else if (future.is_task) {
            awaited.tasks[awaited.count++] = future.address;
        } else if (future.type == asyncio->gathering_type) {
            uintptr_t children = object_attribute(snap, future.address, layout.keys.children).value;
            has_unseen |= add_members(snap, &inners, children);
        } else {
            uintptr_t shielded = inner_future(snap, &future, &asyncio->shield);
            uintptr_t job = inner_future(snap, &future, &asyncio->job);
            worklist_add(&inners, shielded);
            if (i > 0 && shielded == 0) {
                add_future(&awaited, future.address);
            }
            awaited.kind = job != 0 && is_queued(job) ? AWAITS_QUEUED_JOB : awaited.kind;
        }
    }
    bool saw_plain_future = awaited.future_count > 0;
    /* If no pending member is in our sample, assume they are tasks, like the finished ones. */
    if (awaited.count > 0 || (has_unseen && saw_finished_task && !saw_plain_future)) {
        awaited.kind = AWAITS_TASK;
    }
    awaited.is_complete = awaited.count > 0 && !has_unseen && !saw_plain_future;
    bool has_no_members = awaited.count == 0 && !saw_plain_future;
    awaited.is_over = has_no_members && saw_finished && !has_unseen;
    if (has_no_members && !awaited.is_over) {
        add_future(&awaited, task->waiter);
    } else if (has_unseen) {
        awaited.future_count = MAX_AWAITED_FUTURES + 1;
    }
    return awaited;
}
