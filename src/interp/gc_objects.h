/* gc_objects.h: finds the instances of a class among all that the garbage collector tracks.
 *
 * Unlike gc.get_objects(), it writes to no reference count, which would unshare a forked worker's
 * memory, and it sees frozen objects too, except in a free-threaded build. It needs the GIL, and
 * runs no Python code.
 */
#pragma once

#include "base/snapshot.h"

/* `visit` must not call Python. It may be called with all other threads stopped. */
typedef void object_visitor(void *context, uintptr_t object);
void gc_visit_instances(snapshot *snap, uintptr_t type, object_visitor *visit, void *context);
