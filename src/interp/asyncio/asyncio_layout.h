/* asyncio_layout.h: the offsets of the fields that we read in asyncio's private structures.
 *
 * No header describes these structures and they change between patch releases, so we learn each
 * offset by searching a probe object for a value that we put in it.
 *
 * Ownership: never freed. It holds references to the types and code objects that it lists.
 * Threads:   learnt with the GIL at each import of asyncio, possibly while samplers run. After that
 *            it is only read.
 * Fork:      remains valid in the child.
 * Limits:    the three constants below. A longer list of probes is reported as not found.
 */
#pragma once

#include "base/snapshot.h"
#include "interp/layout.h"

enum {
    MAX_WRAPPER_TYPES = 4,
    MAX_FORWARDERS = 4,
    MAX_WAITING_FUNCTIONS = 4
};

/* A nested function of asyncio's, and the cell of its closure that holds another future. */
typedef struct {
    uintptr_t code;
    size_t cell;
} closure_link;

typedef struct asyncio_layout {
    const struct asyncio_layout *superseded; /* a sampler may still be using it */
    uintptr_t future_type, task_type, gathering_type, partial_type;
    uintptr_t wrapper_types[MAX_WRAPPER_TYPES]; /* awaitables whose first field is what they wrap */

    size_t future_bytes, task_bytes; /* up to the last field that we read */
    size_t loop, state, first_callback, more_callbacks;
    size_t waiter, coroutine, name, context;
    size_t partial_arguments;

    uintptr_t run_forever;                   /* code */
    closure_link forwarders[MAX_FORWARDERS]; /* done callbacks that will complete an outer future */
    closure_link shield;                     /* from shield()'s outer future to the inner one */
    uintptr_t release_waiter;                /* wait_for()'s callback, inside a partial */
    uintptr_t group_callback;                /* TaskGroup's, as a method */
    uintptr_t group_exit;                    /* code that waits for a TaskGroup's tasks */
    uintptr_t waits_on_argument[MAX_WAITING_FUNCTIONS]; /* code that waits for its first argument */

    closure_link job;                          /* from run_in_executor()'s future to the pool's */
    uintptr_t run_once, run_handle;            /* code */
    size_t handle_variable, end_time_variable; /* of run_once */

    size_t thread_bytes, thread_loop;           /* from 3.13 */
    size_t thread_task, thread_ring, task_node; /* from 3.14 */
    uintptr_t orphans_ring;            /* from 3.14: the tasks of threads that have ended */
    uintptr_t task_set, current_tasks; /* up to 3.13 */

    struct _object *get_running_loop, *get_name;
} asyncio_layout;

extern _Atomic(const asyncio_layout *) learnt_asyncio; /* NULL until it has been learnt */

/* In some pools, such as AnyIO's, the task itself waits for a free worker. We recognize that wait
 * by two code objects: a coroutine, and the coroutine that it awaits meanwhile. */
typedef struct {
    _Atomic uintptr_t caller;
    _Atomic uintptr_t callee;
} queue_frames;

extern queue_frames learnt_queue_frames;
