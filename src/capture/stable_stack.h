/* stable_stack.h: a stack that a running thread really had.
 *
 * Nothing is paused, so a copy of quick calls is often torn near its leaf. Trying until one is
 * whole would move time from restless code to the calm code after it. So the first look decides
 * where the thread was. Later ones only say how much of it is to be believed, and the time of what
 * is cut off goes to its caller.
 *
 * Ownership: the caller owns the watch, which lasts for one observation.
 * Threads:   one sampler.
 * Fork:      the child abandons the memory.
 * Limits:    40 looks for one watch. Each takes a few microseconds, and most watches need one.
 */
#pragma once

#include "capture/stack_reader.h"
#include "context/running_jobs.h"

/* The caller sets the first three, and leaves the rest zero. */
typedef struct {
    uintptr_t address;
    uint64_t id;
    read_plan *plan;

    int looks;
    int unlisted;
    int torn_in_a_row;
    bool is_gone;
} watch;

typedef struct {
    thread_state thread;
    gil_state gil;
    thread_list list;
    job_list links_before; /* the thread's jobs on both sides of the copy */
    job_list links_after;
} look;

/* Leaves the stack in bench->stack, and its copies in bench->snap. False when the watch has run out
 * of looks, or the thread is gone. */
bool look_at_thread(workbench *bench, watch *watching, look *taken);

/* Whether few looks are left. */
bool watch_is_long(const watch *watching);

/* After the look that was used, so that the next tick copies all that it needed in one call. */
void watch_end(workbench *bench, const watch *watching);
