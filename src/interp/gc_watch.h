/* gc_watch.h: which thread is collecting garbage.
 *
 * Before 3.15 the interpreter says only that someone is, and the GIL's holder is the wrong guess
 * as soon as a finalizer lets go of it. There, an entry in gc.callbacks tells us.
 */
#pragma once

#include "interp/stack/frames.h"

bool gc_watch_needs_callback(void);
void gc_watch_note(bool collecting); /* with the GIL, on the thread that collects */

bool thread_collects(snapshot *snap, const thread_state *thread, const py_stack *stack);
