/* gc_objects.h: finds the instances of a class among all that the garbage collector tracks.
 *
 * Unlike gc.get_objects(), it writes to no reference count, which would unshare a forked worker's
 * memory, and it sees frozen objects too, except in a free-threaded build. It runs no Python
 * code.
 */
#pragma once

#include "base/buffer.h"
#include "base/snapshot.h"

/* Needs the GIL. `visit` must not call Python. It may be called with all other threads stopped. */
typedef void object_visitor(void *context, uintptr_t object);
void gc_visit_instances(snapshot *snap, uintptr_t type, object_visitor *visit, void *context);

/* Appends their addresses, with no GIL. It misses those that the collector moves meanwhile, gives
 * up after 0.4 s, and finds none in a free-threaded interpreter, which keeps no list. */
void gc_search_instances(snapshot *snap, uintptr_t type, buffer *addresses);
