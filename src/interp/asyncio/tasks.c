#include "interp/cpython.h"

#include "interp/asyncio/tasks.h"

#include "interp/tasks/await_chain.h"

task_head future_of_copy(const asyncio_layout *asyncio, const void *copy, uintptr_t address,
                         bool is_task)
{
    int32_t state;
    memcpy(&state, (const char *)copy + asyncio->state, sizeof state);
    task_head future = {
        .address = address,
        .type = ADDRESS(((const PyObject *)copy)->ob_type),
        .loop = word_at(copy, asyncio->loop),
        .first_callback = word_at(copy, asyncio->first_callback),
        .more_callbacks = word_at(copy, asyncio->more_callbacks),
        .is_pending = state == 0 && !object_was_freed(copy),
        .is_task = is_task,
    };
    if (is_task) {
        future.waiter = word_at(copy, asyncio->waiter);
        future.coroutine = word_at(copy, asyncio->coroutine);
        future.name = word_at(copy, asyncio->name);
        future.context = word_at(copy, asyncio->context);
    }
    return future;
}

static bool python_future_read(snapshot *snap, const asyncio_layout *asyncio, uintptr_t address,
                               uintptr_t type, task_head *out)
{
    const void *copy = snapshot_get(snap, address, sizeof(PyObject), 0);
    if (copy == NULL || !type_derives_from(snap, type, asyncio->python_future_type)) {
        return false;
    }
    *out = (task_head){
        .address = address,
        .type = type,
        .loop = object_member_value(snap, address, asyncio->python.loop),
        .more_callbacks = object_member_value(snap, address, asyncio->python.callbacks),
        /* Until it is done, its state is the one that its class has. */
        .is_pending = !object_was_freed(copy) &&
                      object_member_value(snap, address, asyncio->python.state) == 0,
        .is_task = type_derives_from(snap, type, asyncio->python_task_type),
    };
    if (out->is_task) {
        out->waiter = object_member_value(snap, address, asyncio->python.waiter);
        out->coroutine = object_member_value(snap, address, asyncio->python.coroutine);
        out->name = object_member_value(snap, address, asyncio->python.name);
        out->context = object_member_value(snap, address, asyncio->python.context);
    }
    return true;
}

bool future_read(snapshot *snap, const asyncio_layout *asyncio, uintptr_t address, task_head *out)
{
    uintptr_t type = object_type(snap, address);
    bool is_task = type != asyncio->future_type && type != asyncio->gathering_type &&
                   type_derives_from(snap, type, asyncio->task_type);
    if (!is_task && type != asyncio->gathering_type &&
        !type_derives_from(snap, type, asyncio->future_type)) {
        return python_future_read(snap, asyncio, address, type, out);
    }
    const char *copy =
        snapshot_get(snap, address, is_task ? asyncio->task_bytes : asyncio->future_bytes, 0);
    if (copy != NULL) {
        *out = future_of_copy(asyncio, copy, address, is_task);
    }
    return copy != NULL;
}

bool task_is_scheduled(snapshot *snap, const asyncio_layout *asyncio, const task_head *task)
{
    task_head waiter;
    return task->waiter == 0 ||
           (future_read(snap, asyncio, task->waiter, &waiter) && !waiter.is_pending);
}

uintptr_t coroutine_frame(uintptr_t coroutine)
{
    return coroutine + GENERATOR_FRAME_OFFSET;
}

bool task_is_compiled(snapshot *snap, const task_head *task)
{
    return object_type(snap, task->coroutine) != 0 &&
           await_chain_unwrap(snap, task->coroutine) == 0;
}

uintptr_t thread_running_loop(snapshot *snap, const asyncio_layout *asyncio,
                              const thread_state *thread)
{
#if PY_AT_LEAST(13)
    (void)snap;
    uintptr_t loop = word_at(thread->copy, asyncio->thread_loop);
#else
    (void)asyncio;
    const PyThreadState *copy = thread->copy;
    uintptr_t loop = dict_item(snap, ADDRESS(copy->dict), layout.keys.running_loop);
#if !PY_AT_LEAST(12)
    loop = snapshot_word(snap, loop, sizeof(PyObject)); /* 3.11 stores it inside a holder */
#endif
#endif
    return loop == ADDRESS(Py_None) ? 0 : loop;
}

uintptr_t thread_running_task(snapshot *snap, const asyncio_layout *asyncio,
                              const thread_state *thread, uintptr_t loop)
{
    uintptr_t task = asyncio->thread_task != 0 ? word_at(thread->copy, asyncio->thread_task) : 0;
    dict_key by_identity = {loop, (loop >> 4) | (loop << 60)};
    return task != 0 ? task : dict_item(snap, asyncio->current_tasks, by_identity);
}

uintptr_t thread_task_ring(const asyncio_layout *asyncio, const thread_state *thread)
{
    uintptr_t head = thread->address + asyncio->thread_ring;
    return asyncio->thread_ring != 0 && word_at(thread->copy, asyncio->thread_ring) != head ? head
                                                                                            : 0;
}
