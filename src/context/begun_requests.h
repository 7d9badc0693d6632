/* begun_requests.h: the requests that have just begun in a task, from the hooks to every sampler.
 *
 * Among many busy tasks a sampler reads only a few. With this it can tell that a request has become
 * slow, and find its task, without having read that task before.
 *
 * Ownership: one ring per process; each sampler has its own cursor. It holds no reference.
 * Threads:   any number write and read, and nobody waits. _add() needs the GIL.
 * Fork:      a child's samplers start at the end.
 * Limits:    a reader that falls 4,096 requests behind loses the oldest.
 */
#pragma once

#include "context/request_context.h"
#include "interp/task_head.h"

typedef struct {
    uintptr_t record; /* its request_record, which another request may have by now */
    uint64_t id;
    task_ref task;
} begun_request;

void begun_requests_add(const request_record *request); /* does nothing outside a task */
uint64_t begun_requests_end(void);

/* False when there is no more for now. */
bool begun_requests_read(uint64_t *cursor, begun_request *out);
