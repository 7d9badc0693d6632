/* task_kinds.h: what can be read of a task of any kind, without its frames. */
#pragma once

#include "interp/asyncio/tasks.h"

/* `asyncio` may be NULL. False if it is no task, or a read was deferred. */
bool task_head_read(snapshot *snap, const asyncio_layout *asyncio, task_ref task, task_head *out);
void task_name_read(snapshot *snap, task_ref task, const task_head *head, short_name *out);

/* What a task's own bytes tell, at about a fiftieth of the cost of reading its frames. */
typedef struct {
    enum {
        PROBE_GONE,
        PROBE_NOT_WAITING, /* it has not been made yet, or is a greenlet with no frames */
        PROBE_WAITING,
        PROBE_UNCLEAR, /* a pure-Python task, whose fields are elsewhere */
    } finding;
    uintptr_t loop;
    uint64_t fingerprint; /* changes nearly whenever it has taken a step */
} task_probe;

size_t task_probe_bytes(const asyncio_layout *asyncio, task_kind kind);

/* `copy` has that many bytes of the task, or is NULL to have them read. `snap` does not defer. */
task_probe task_probe_of(snapshot *snap, const asyncio_layout *asyncio, task_ref task,
                         const void *copy);
