/* task_libraries.h: learns how a library lays out its tasks, from examples that Python has made.
 *
 * Each function needs the GIL, and returns NULL or the name of what it could not find.
 */
#pragma once

#include "interp/examples.h"

const char *learn_asyncio_from(snapshot *snap, struct _object *dict);
const char *learn_trio_from(snapshot *snap, struct _object *dict);

/* For a library with no tasks of its own: only its functions and its task groups. */
const char *learn_library_from(snapshot *snap, struct _object *dict);
