/* captured_thread.h: what a capture finds out about one thread. */
#pragma once

#include "capture/stack_reader.h"
#include "context/job_origin.h"
#include "context/request_context.h"
#include "context/running_jobs.h"
#include "interp/asyncio/loop_steps.h"
#include "interp/greenlet/greenlet_stack.h"

/* What one capture of a thread leaves for the next. All zeros at first. */
typedef struct {
    read_plan plan;
    uintptr_t python_loop; /* the last loop that was seen to have frames of its own */
    size_t loop_base;      /* for a loop written in C, which has no frame to recognise it by */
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

    running_greenlets greenlets;
    uintptr_t loop; /* asyncio's, or Trio's runner */
    bool is_trio;
    bool is_outside_loop; /* the stack lacks the loop's frames, as in another greenlet */
    size_t loop_base;     /* how many frames, from the root, reach the one that entered the loop */
    loop_step step;
    const task_node *task;
    size_t task_depth; /* how many frames, from the leaf, are the task's */
} thread_capture;
