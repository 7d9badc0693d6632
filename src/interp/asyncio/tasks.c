#include "interp/cpython.h"

#include "interp/asyncio/tasks.h"

#include <inttypes.h>

bool future_read(snapshot *snap, const asyncio_layout *asyncio, uintptr_t address, future_head *out)
{
    uintptr_t type = object_type(snap, address);
    bool is_task = type != asyncio->future_type && type != asyncio->gathering_type &&
                   type_derives_from(snap, type, asyncio->task_type);
    if (!is_task && type != asyncio->gathering_type &&
        !type_derives_from(snap, type, asyncio->future_type)) {
        return false;
    }
    const char *copy =
        snapshot_get(snap, address, is_task ? asyncio->task_bytes : asyncio->future_bytes, 0);
    if (copy == NULL) {
        return false;
    }
    int32_t state;
    memcpy(&state, copy + asyncio->state, sizeof state);
    *out = (future_head){
        .address = address,
        .type = type,
        .loop = word_at(copy, asyncio->loop),
        .first_callback = word_at(copy, asyncio->first_callback),
        .more_callbacks = word_at(copy, asyncio->more_callbacks),
        .is_task = is_task,
    };
    out->is_pending = state == 0 && out->loop != 0; /* a freed future's loop is NULL */
    if (is_task) {
        out->waiter = word_at(copy, asyncio->waiter);
        out->coroutine = word_at(copy, asyncio->coroutine);
        out->name = word_at(copy, asyncio->name);
        out->context = word_at(copy, asyncio->context);
    }
    return true;
}

bool task_name_read(snapshot *snap, const future_head *task, short_name *out)
{
    uint64_t number; /* from 3.12, a default name is stored as an int until it is first used */
    if (object_type(snap, task->name) == ADDRESS(&PyLong_Type) &&
        int_value(snap, task->name, &number)) {
        out->size = (size_t)snprintf(out->bytes, sizeof out->bytes, "Task-%" PRIu64, number);
        return true;
    }
    return string_value(snap, task->name, out->bytes, sizeof out->bytes, &out->size);
}

uintptr_t task_root_frame(const future_head *task)
{
    return task->coroutine + GENERATOR_FRAME_OFFSET;
}

bool task_is_compiled(snapshot *snap, const future_head *task)
{
    uintptr_t type = object_type(snap, task->coroutine);
    return type != 0 && type != ADDRESS(&PyCoro_Type) && type != ADDRESS(&PyGen_Type);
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
#if PY_AT_LEAST(14)
    (void)snap;
    (void)loop;
    return word_at(thread->copy, asyncio->thread_task);
#else
    (void)thread;
    dict_key by_identity = {loop, (loop >> 4) | (loop << 60)};
    return dict_item(snap, asyncio->current_tasks, by_identity);
#endif
}

task_ring thread_task_ring(const asyncio_layout *asyncio, const thread_state *thread)
{
    if (asyncio->thread_ring == 0) {
        return (task_ring){0};
    }
    uintptr_t head = thread->address + asyncio->thread_ring;
    uintptr_t newest = word_at(thread->copy, asyncio->thread_ring + WORD_BYTES);
    return newest == head ? (task_ring){0} : (task_ring){head, newest};
}
