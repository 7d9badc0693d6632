/* waits.h: what a thread or a task at rest is waiting for, if another one must give it that. */
#pragma once

#include "interp/locks/lock_reader.h"

typedef enum {
    WAIT_NONE, /* or for work, as in Queue.get() and Event.wait() */
    WAIT_FOR_LOCK,
    WAIT_FOR_SEMAPHORE,
    WAIT_FOR_THREAD, /* to end */
    WAIT_FOR_JOB,    /* a concurrent.futures.Future */
} wait_kind;

typedef struct {
    uintptr_t object; /* for a Condition, its lock */
    wait_kind kind;
    bool has_timeout; /* or may have */
    bool is_for_rlock;
    bool enters_block;
} blocking_wait;

static inline bool is_contention(const blocking_wait *wait)
{
    return wait->kind == WAIT_FOR_LOCK || wait->kind == WAIT_FOR_SEMAPHORE;
}

/* The first is for a thread that is not running. For contention they set *name, which is never
 * empty and lasts until the reader is trimmed. */
blocking_wait wait_of_thread(lock_reader *reader, snapshot *snap, const thread_state *thread,
                             const py_stack *stack, text *name);
blocking_wait wait_of_task(lock_reader *reader, snapshot *snap, const await_chain *chain,
                           text *name);
