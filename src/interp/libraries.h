/* libraries.h: learns how a library lays out its tasks, from examples that Python has made. */
#pragma once

#include "interp/examples.h"

/* Needs the GIL. `arguments` are a layout's name and a dictionary of examples. Every library has
 * functions and task groups; "library" has nothing else. Returns NULL, or what it could not find.
 */
const char *library_layout_learn(snapshot *snap, struct _object *arguments);
