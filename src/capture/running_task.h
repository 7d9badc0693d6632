/* running_task.h: finds the loop, the task and the step in a thread's stack, whichever library runs
 * them. It serves both a tick and a thread that captures itself.
 */
#pragma once

#include "capture/captured_thread.h"

/* Call first, with `thread` and `stack` set; the stack is the reader's own. False if the thread
 * switched greenlets meanwhile. */
bool capture_greenlets(stack_reader *reader, thread_capture *capture);

/* Fills in the loop and the task. Returns 0, or a fingerprint of the mismatch if a coroutine is
 * running that is not the current task's. */
uint64_t capture_running_task(stack_reader *reader, capture_hints *hints, thread_capture *capture);

void capture_step(snapshot *snap, capture_hints *hints, thread_capture *capture);

/* The same for as long as the loop's tasks stand on the same frames. */
uint64_t capture_loop_base_hash(const thread_capture *capture);
