#include "interp/cpython.h"

#include "interp/locks/pools.h"

#include "interp/objects.h"

enum {
    JOBS_AT_EACH_END = 1024,
    JOBS_PER_SNAPSHOT = 256,
};

/* No header has a SimpleQueue's layout. A misreading finds no job, as each item must prove to have
 * the future that is sought. */
typedef struct {
    PyObject head;
#if PY_AT_LEAST(13)
    bool has_waiters;
    size_t put_index;
    size_t get_index;
    uintptr_t items;
    size_t capacity;
    size_t count;
#else
    uintptr_t lock;
    int is_locked;
    uintptr_t list;
    size_t get_index;
#endif
} simple_queue;

/* A ring of `capacity` pointers. */
typedef struct {
    uintptr_t items;
    size_t capacity, first, count;
} queued_items;

static queued_items read_queue(snapshot *snap, uintptr_t queue)
{
    const simple_queue *copy = type_is_named(snap, object_type(snap, queue), "_queue.SimpleQueue")
                                   ? snapshot_get(snap, queue, sizeof *copy, 0)
                                   : NULL;
    if (copy == NULL) {
        return (queued_items){0};
    }
#if PY_AT_LEAST(13)
    return (queued_items){copy->items, copy->capacity, copy->get_index, copy->count};
#else
    size_t size = object_field(snap, copy->list, &PyList_Type, offsetof(PyVarObject, ob_size));
    return (queued_items){
        object_field(snap, copy->list, &PyList_Type, offsetof(PyListObject, ob_item)), size,
        copy->get_index, size - copy->get_index};
#endif
}

pool_worker pool_worker_read(snapshot *snap, const py_stack *stack)
{
    pool_worker worker = {0};
    for (frame_cursor frames = frames_of_thread(stack); frames.address != 0;
         frame_cursor_advance(&frames)) {
        waiting_function function = waiting_function_of(frames.at.code);
        if (function == FUNCTION_RUNS_JOB) {
            uintptr_t job = cursor_variable(snap, &frames, 0);
            worker.future = object_attribute(snap, job, layout.keys.future).value;
        } else if (function == FUNCTION_IS_WORKER) {
            worker.pool = object_field(snap, cursor_variable(snap, &frames, 0), &_PyWeakref_RefType,
                                       offsetof(PyWeakReference, wr_object));
        }
    }
    worker.pool = worker.pool != ADDRESS(Py_None) ? worker.pool : 0;
    return worker;
}

size_t pool_worker_count(snapshot *snap, uintptr_t pool)
{
    return object_field(snap, object_attribute(snap, pool, layout.keys.threads).value, &PySet_Type,
                        offsetof(PySetObject, used));
}

bool pool_has_queued(snapshot *snap, uintptr_t pool, uintptr_t future)
{
    snapshot_reset(snap, false);
    queued_items queue =
        read_queue(snap, object_attribute(snap, pool, layout.keys.work_queue).value);
    size_t count =
        queue.count < 2 * (size_t)JOBS_AT_EACH_END ? queue.count : 2 * (size_t)JOBS_AT_EACH_END;
    /* From both ends in turn, as a worker usually waits for a job that it has just submitted. */
    for (size_t i = 0; queue.count <= queue.capacity && i < count; i++) {
        if (i % JOBS_PER_SNAPSHOT == 0) {
            snapshot_reset(snap, false);
        }
        size_t index =
            (queue.first + (i % 2 == 0 ? queue.count - 1 - (i / 2) : i / 2)) % queue.capacity;
        uintptr_t job = snapshot_word(snap, queue.items + (index * WORD_BYTES), 0);
        if (object_attribute(snap, job, layout.keys.future).value == future) {
            return true;
        }
    }
    return false;
}
