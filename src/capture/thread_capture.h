/* thread_capture.h: one consistent look at one running thread: its stack, its task and its job.
 *
 * Nothing is paused, so the look is repeated until its parts agree with each other.
 *
 * Ownership: an observation points into the workbench, and lasts until that is used again.
 * Threads:   one sampler.
 * Fork:      the child abandons the memory.
 * Limits:    those of look.h.
 */
#pragma once

#include "capture/stack_reader.h"
#include "context/job_origin.h"
#include "context/request_context.h"
#include "context/running_jobs.h"
#include "interp/asyncio/loop_steps.h"

/* What one look at a thread leaves for the next. All zeros at first. */
typedef struct {
    read_plan plan;
    size_t loop_base; /* for a loop written in C, which leaves no frame to know it by */
    uint64_t loop_base_hash;
    loop_step_memory steps;
} observer_memory;

typedef enum {
    THREAD_SEEN,
    THREAD_TORN, /* only `thread`, `gil` and `list` are set */
    THREAD_GONE,
} observation_result;

typedef struct {
    thread_state thread;
    gil_state gil;
    thread_list list;
    bool handles_exception;
    bool collects;
    const origin *origin;
    request_context request;

    uintptr_t loop;
    size_t loop_base; /* how many frames, from the root, reach the one that entered the loop */
    loop_step step;
    const task_node *task;
    size_t task_depth;     /* how many frames, from the leaf, are the task's */
    bool covers_its_maker; /* an eager task, on top of the task that is creating it */
} observation;

/* The stack is left in bench->stack. */
observation_result observe_thread(workbench *bench, uintptr_t address, uint64_t id,
                                  observer_memory *memory, observation *seen);

/* Two of its steps, for a thread that looks at itself and so needs only one look. */

/* The innermost job that this stack is inside. *callee_depth counts the frames above its caller. */
running_job link_in_stack(const job_list *list, const py_stack *stack, size_t *callee_depth);

/* Given `thread`. Returns 0, or a doubt: a coroutine is running, but not the current task's. */
uint64_t observe_task(workbench *bench, observer_memory *memory, observation *seen);
