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

#include "capture/stack_reader.h"
#include "context/job_origin.h"
#include "context/request_context.h"
#include "context/running_jobs.h"
#include "interp/asyncio/loop_steps.h"

/* What one capture of a thread leaves for the next. All zeros at first. */
typedef struct {
    read_plan plan;
    size_t loop_base; /* for a loop written in C, which has no frame to recognise it by */
    uint64_t loop_base_hash;
    compiled_loop_state steps;
} capture_hints;

typedef struct {
    thread_state thread;
    gil_state gil;

    const py_stack *stack; /* NULL if every attempt was torn; the fields below are then zero */
    bool handles_exception;
    bool is_in_gc;
    const origin *origin;
    job_group job; /* whose CPU the thread is using, if not its own */
    request_context request;

    uintptr_t loop;
    size_t loop_base; /* how many frames, from the root, reach the one that entered the loop */
    loop_step step;
    const task_node *task;
    size_t task_depth;  /* how many frames, from the leaf, are the task's */
    bool is_eager_task; /* it runs on top of the task that is creating it */
} thread_capture;

typedef enum {
    CAPTURE_DONE,
    CAPTURE_GONE,
    CAPTURE_FAILED, /* for a reason that says nothing about the thread */
} capture_result;

/* `address` and `id` are those of the thread's state. *out is valid only with CAPTURE_DONE. */
capture_result capture_thread(stack_reader *reader, uintptr_t address, uint64_t id,
                              capture_hints *hints, thread_capture *out);

/* The rest are two of its steps, for a thread that captures itself and so needs no retry. */

/* The innermost job that this stack is inside. *callee_depth counts the frames above its caller. */
running_job job_in_stack(const job_list *list, const py_stack *stack, size_t *callee_depth);

/* Fills in the loop and the task, given `thread` and `stack`. Returns 0, or a fingerprint of the
 * mismatch if a coroutine is running that is not the current task's. */
uint64_t capture_running_task(stack_reader *reader, capture_hints *hints, thread_capture *capture);
