/* greenlet_stack.h: completes the stack of a thread that uses greenlets.
 *
 * A running greenlet's frames end at its own first one. Its parent's frames are put beneath them,
 * unless that is a hub. A coroutine that drives a suspended greenlet, as SQLAlchemy's does, gets
 * that greenlet's frames between itself and what it awaits.
 */
#pragma once

#include "interp/greenlet/greenlet_threads.h"
#include "interp/stack/py_stack.h"
#include "interp/task_head.h"

typedef struct {
    greenlet_thread thread; /* all zeros if it uses no greenlets */
    task_ref scheduled;     /* the greenlet that the hub has let run, or 0 */
} running_greenlets;

/* False if the thread switched meanwhile. Some frames may have been added even so. */
bool greenlet_stack_complete(snapshot *snap, code_cache *codes, const thread_state *thread,
                             py_stack *stack, running_greenlets *out);
