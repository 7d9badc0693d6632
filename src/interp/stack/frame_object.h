/* frame_object.h: from a frame that Python code has named to the interpreter's own. */
#pragma once

#include "interp/current_thread.h"

/* As stack_frame.address. `frame` is a frame object, whose call has not returned. */
uintptr_t frame_object_address(struct _object *frame);
