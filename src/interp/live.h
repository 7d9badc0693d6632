/* live.h: what a hook asks about its own thread. With the GIL; none of these raises. */
#pragma once

#include "interp/objects.h"

uint64_t live_thread_id(void); /* as thread_state.id */

/* The address of the innermost Python frame. */
uintptr_t live_frame(void);

/* The running task's address, or 0. */
uintptr_t live_task(short_name *name);
