/* asyncio_layout.h: the offsets of the fields that we read in asyncio's private structures.
 *
 * No header describes these structures and they change between patch releases, so we learn each
 * offset by searching a probe object for a value that we put in it.
 *
 * Ownership: never freed. It holds references to the types and code objects that it lists.
 * Threads:   learnt with the GIL at each import of asyncio, possibly while samplers run. After that
 *            it is only read.
 * Fork:      remains valid in the child.
 */
#pragma once

#include "interp/objects.h"

/* A nested function of asyncio's, and the cell of its closure that holds another future. */
typedef struct {
    uintptr_t code;
    size_t cell;
} closure_link;

typedef struct asyncio_layout {
    const struct asyncio_layout *superseded; /* a sampler may still be using it */
    uintptr_t future_type, task_type, gathering_type, partial_type;

    size_t future_bytes, task_bytes; /* up to the last field that we read */
    size_t loop, state, first_callback, more_callbacks;
    size_t waiter, coroutine, name, context;
    size_t partial_arguments;

    /* The pure-Python classes, which nest_asyncio puts in the place of those above. */
    uintptr_t python_future_type, python_task_type;
    struct {
        object_member loop, state, callbacks, waiter, coroutine, name, context;
    } python;

    closure_link shield;      /* from shield()'s outer future to the inner one */
    closure_link job;         /* from run_in_executor()'s future to the pool's */
    uintptr_t release_waiter; /* wait_for()'s callback, inside a partial */
    object_member results_queue, unfinished_results; /* of the iterator of as_completed() */
    object_member queue_getters;

    uintptr_t loop_type, handle_type, timer_type;
    object_member ready_queue;
    size_t handle_callback, handle_arguments, timer_when;

    size_t thread_bytes, thread_loop;           /* from 3.13 */
    size_t thread_task, thread_ring, task_node; /* from 3.14 */
    uintptr_t orphans_ring;            /* from 3.14: the tasks of threads that have ended */
    uintptr_t task_set, current_tasks; /* from 3.14 these have only pure-Python tasks */

    struct _object *get_running_loop, *get_name;
} asyncio_layout;

extern _Atomic(const asyncio_layout *) learnt_asyncio; /* NULL until it has been learnt */
