/* task_head.h: what we call a task: one of asyncio's or Trio's, or a greenlet under a hub. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    KIND_ASYNCIO,
    KIND_TRIO,
    KIND_GREENLET,
    TASK_KINDS
} task_kind;

/* An address with a kind in its low bits. A greenlet's is that of its C++ object. */
typedef uintptr_t task_ref;

static inline task_ref ref_of(uintptr_t address, task_kind kind)
{
    return address | kind;
}

static inline uintptr_t ref_address(task_ref ref)
{
    return ref & ~(uintptr_t)7; /* so that even one from a torn read is aligned */
}

static inline task_kind ref_kind(task_ref ref)
{
    return (task_kind)(ref & 3);
}

/* The fields of a task itself. asyncio's other futures have the first seven. */
typedef struct {
    uintptr_t address; /* of the Python object */
    uintptr_t type;
    uintptr_t loop; /* or Trio's runner; for a greenlet see greenlets.h */
    uintptr_t first_callback;
    uintptr_t more_callbacks; /* a list of (callback, context) */
    bool is_pending;
    bool is_task;
    uintptr_t waiter;    /* for a greenlet, its innermost frame object */
    uintptr_t innermost; /* and that object's frame */
    uintptr_t coroutine; /* 0 in a task that is still being made */
    uintptr_t name;
    uintptr_t context;
    uintptr_t nursery; /* the one that a Trio task runs in */
} task_head;
