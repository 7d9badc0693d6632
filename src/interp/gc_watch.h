/* gc_watch.h: tells which thread is collecting garbage.
 *
 * Before 3.15 the interpreter records only that a collection is running. The GIL's holder is the
 * wrong guess once a finalizer releases the GIL, so an entry in gc.callbacks records the thread.
 */
#pragma once

#include "interp/stack/frames.h"

bool gc_watch_needs_callback(void);
void gc_watch_set_collecting(bool collecting); /* with the GIL, on the thread that collects */

bool thread_is_in_gc(snapshot *snap, const thread_state *thread, const py_stack *stack);
