/* stable_stack.h: reads a stack that a running thread really had.
 *
 * The thread is not paused, so a copy of short calls is often torn near its leaf. Retrying until a
 * copy is whole would undercount code whose stack changes quickly. So the first attempt decides
 * where the thread was. Retries only confirm its frames, and the time of the frames that they do
 * not confirm goes to their caller.
 *
 * Ownership: the caller owns the retry state, which lasts for one sample.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    40 attempts for one sample. Each takes a few microseconds, and most samples need one.
 */
#pragma once

#include "capture/stack_reader.h"
#include "context/running_jobs.h"

/* The caller sets the first four fields, and leaves the rest zero. */
typedef struct {
    uintptr_t address; /* of the thread's state */
    uint64_t id;
    read_plan *plan;
    uint64_t failures_before; /* from snapshot_failures() */

    int attempts;
    int times_unlisted;
    int torn_in_a_row;
    bool is_gone;
    bool lacks_interpreter; /* the GIL could not be read */
} retry_state;

/* What was copied together with a stack. */
typedef struct {
    thread_state thread;
    gil_state gil;
    job_list jobs_before; /* the thread's jobs just before the copy, and just after it */
    job_list jobs_after;
} read_attempt;

/* NULL if no attempts are left, the thread is gone, or a read has failed. It may be called again
 * for another try. */
const py_stack *stable_stack_read(stack_reader *reader, retry_state *retry, read_attempt *attempt);

/* If so, nothing that was read or concluded can be trusted, not even `is_gone`. */
bool retry_has_failed(const stack_reader *reader, const retry_state *retry);

bool retry_is_nearly_exhausted(const retry_state *retry);

/* Call once the sample is complete, so that the next tick copies all that it needed in one call. */
void retry_save_plan(const stack_reader *reader, const retry_state *retry);
