/* thread_capture.h: reads one thread's stack, task, job and request, so that they agree.
 *
 * The thread is not paused, so the read is retried until its parts are consistent.
 *
 * Ownership: a capture points into the stack_reader, and is valid until that is used again.
 * Threads:   one sampler.
 * Fork:      the child abandons the hints.
 * Limits:    those of stable_stack.h.
 */
#pragma once

#include "capture/captured_thread.h"

typedef enum {
    CAPTURE_DONE,
    CAPTURE_GONE,
    CAPTURE_FAILED, /* for a reason that says nothing about the thread */
} capture_result;

/* `address` and `id` are those of the thread's state. *out is valid only with CAPTURE_DONE. */
capture_result capture_thread(stack_reader *reader, uintptr_t address, uint64_t id,
                              capture_hints *hints, thread_capture *out);

/* The innermost job that this stack is inside. *callee_depth counts the frames above its caller. */
running_job job_in_stack(const job_list *list, const py_stack *stack, size_t *callee_depth);
