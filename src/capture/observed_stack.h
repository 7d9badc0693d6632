/* observed_stack.h: what an observed thread's stack looks like in a profile, with its task's
 * ancestors and its job's submitter. The frames are those in bench->stack. */
#pragma once

#include "capture/thread_capture.h"

/* From the frame that entered the loop to the root. The caller ends the stack, or the part. */
void render_loop_prefix(workbench *bench, const observation *seen);

/* `prefix` is what the above gave, or NULL. */
stack_id render_observation(workbench *bench, const observation *seen, const stack_part *prefix);
