/* greenlet_probe.h: learns greenlet's layout, and finds greenlets and hubs. All but _search()
 * needs the GIL.
 *
 * Ownership: it holds references to the classes of greenlets and of gevent's hubs.
 * Threads:   any application thread.
 * Fork:      remains valid in the child.
 * Limits:    a hub of eventlet's that is older than the first profiler is found only on the thread
 *            that starts that profiler.
 */
#pragma once

#include "base/buffer.h"
#include "interp/examples.h"
#include "interp/task_head.h"

void greenlet_layout_learn(examples *from, snapshot *snap);
void greenlet_hubs_learn(examples *from);
void greenlet_waits_learn(examples *from); /* the classes that begin them */

/* Appends the task_ref of every greenlet, if a library with hubs has been imported. greenlet keeps
 * no list, so this goes through the whole heap; but the first call after a fork takes only those in
 * births.h. */
void greenlets_list(snapshot *snap, buffer *refs);

/* The same for one of our threads, with no GIL: those in births.h, and those that gc_objects.h can
 * find. One may be listed twice, or be gone. */
void greenlets_search(snapshot *snap, buffer *refs);

/* The running greenlet, if a library with hubs has been imported; or 0. No exception may be set. */
task_ref greenlet_current_task(void);

/* The innermost frame of the greenlet on which the running one stands, or 0. *greenlet starts as 0,
 * and moves on to that parent, so that the next call gives the frame below it in turn. */
uintptr_t current_greenlet_caller(uintptr_t *greenlet);
