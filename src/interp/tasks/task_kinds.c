#include "interp/cpython.h"

#include "interp/tasks/task_kinds.h"

#include "interp/greenlet/greenlets.h"
#include "interp/trio/trio_tasks.h"

#include <inttypes.h>

bool task_head_read(snapshot *snap, const asyncio_layout *asyncio, task_ref task, task_head *out)
{
    switch (ref_kind(task)) {
    case KIND_TRIO:
        return trio_task_read(snap, ref_address(task), out);
    case KIND_GREENLET:
        return greenlet_read_as_task(snap, ref_address(task), out);
    default:
        return asyncio != NULL && future_read(snap, asyncio, task, out) && out->is_task;
    }
}

void task_name_read(snapshot *snap, task_ref task, const task_head *head, short_name *out)
{
    uint64_t number; /* from 3.12, a default name is stored as an int until it is first used */
    if (ref_kind(task) == KIND_GREENLET) {
        greenlet_name_read(snap, head, out);
    } else if (object_type(snap, head->name) == ADDRESS(&PyLong_Type) &&
               int_value(snap, head->name, &number)) {
        out->size = (size_t)snprintf(out->bytes, sizeof out->bytes, "Task-%" PRIu64, number);
    } else {
        string_value(snap, head->name, out->bytes, sizeof out->bytes, &out->size);
    }
}

size_t task_probe_bytes(const asyncio_layout *asyncio, task_kind kind)
{
    const trio_layout *trio = learnt_trio;
    const greenlet_layout *greenlet = learnt_greenlet;
    switch (kind) {
    case KIND_TRIO:
        return trio != NULL ? trio->task_bytes : 0;
    case KIND_GREENLET:
        return greenlet != NULL ? greenlet->bytes : 0;
    default:
        return asyncio != NULL ? asyncio->task_bytes : 0;
    }
}

static task_probe probe_asyncio(snapshot *snap, const asyncio_layout *asyncio, uintptr_t address,
                                const void *copy)
{
    /* A pure-Python task is smaller, and may be the last thing before an unmapped page. */
    const PyObject *object = copy != NULL ? copy : snapshot_get(snap, address, sizeof *object, 0);
    if (object == NULL || object_was_freed(object)) {
        return (task_probe){.finding = PROBE_GONE};
    }
    uintptr_t type = ADDRESS(object->ob_type);
    if (copy == NULL || !type_derives_from(snap, type, asyncio->task_type)) {
        bool is_task = type_derives_from(snap, type, asyncio->python_task_type);
        return (task_probe){.finding = is_task ? PROBE_UNCLEAR : PROBE_GONE};
    }
    task_head task = future_of_copy(asyncio, copy, address, true);
    if (task.coroutine == 0 || !task.is_pending) {
        return (task_probe){.finding = task.is_pending ? PROBE_NOT_WAITING : PROBE_GONE};
    }
    uint64_t sum = (((task.waiter * 31) + task.name) * 31) + task.first_callback;
    return (task_probe){PROBE_WAITING, task.loop, (sum * 31) + task.more_callbacks};
}

task_probe task_probe_of(snapshot *snap, const asyncio_layout *asyncio, task_ref task,
                         const void *copy)
{
    uintptr_t address = ref_address(task);
    size_t bytes = task_probe_bytes(asyncio, ref_kind(task));
    if (bytes == 0) {
        return (task_probe){.finding = PROBE_NOT_WAITING}; /* its library is being learnt */
    }
    copy = copy != NULL ? copy : snapshot_get(snap, address, bytes, 0);
    if (ref_kind(task) == KIND_ASYNCIO) {
        return probe_asyncio(snap, asyncio, address, copy);
    }
    task_head head;
    if (copy != NULL && ref_kind(task) == KIND_TRIO && trio_task_of_copy(copy, address, &head)) {
        return (task_probe){PROBE_WAITING, head.loop, trio_task_fingerprint(copy)};
    }
    greenlet_head greenlet;
    if (copy != NULL && ref_kind(task) == KIND_GREENLET &&
        greenlet_of_copy(copy, address, &greenlet)) {
        return (task_probe){greenlet.top_frame != 0 ? PROBE_WAITING : PROBE_NOT_WAITING,
                            greenlet_loop(&greenlet), greenlet_fingerprint(copy)};
    }
    return (task_probe){.finding = PROBE_GONE};
}
