#include "interp/cpython.h"

#include "interp/gc_watch.h"

#include "interp/layout.h"
#include "interp/stack/copy_order.h"

#include <stdatomic.h>

static _Atomic uint64_t collector_id;

bool gc_watch_needs_callback(void)
{
    return !PY_AT_LEAST(15);
}

void gc_watch_set_collecting(bool collecting)
{
    atomic_store_explicit(&collector_id, collecting ? PyThreadState_Get()->id : 0,
                          memory_order_relaxed);
}

bool thread_is_in_gc(snapshot *snap, const thread_state *thread, const py_stack *stack)
{
    /* Copy this together with the stack: a moment later a collection may have begun or ended. */
    snapshot_enter_phase(snap, PHASE_INTERPRETER);
    bool collects = gc_watch_needs_callback()
                        ? snapshot_word(snap, ADDRESS(&collector_id), 0) == thread->id
                        : stack_find_frame(stack, snapshot_word(snap, layout.collecting_frame, 0)) <
                              stack->depth;
    snapshot_enter_phase(snap, PHASE_OTHER);
    return collects;
}
