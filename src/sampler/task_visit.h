/* task_visit.h: brings the tasks of some pages up to the present, with a bounded number of reads.
 *
 * A visit first probes each task, which only tells whether it has moved. It then reads those that
 * have, then those that were never read, and last some of the rest, whose parents may have changed.
 * Where there are too many of the first two kinds it reads a random few, and their stacks stand for
 * the time of the others. A task's own time never depends on whether it survives to a later visit,
 * which would favour long waits.
 *
 * Ownership: the caller owns the visitor, which is all zeros but for `reader`.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_NAMED_TASKS tasks that are not moving keep their names in one window.
 */
#pragma once

#include "sampler/task_visitor.h"

/* In the units of safe_reader. */
typedef struct {
    int64_t probes, reads;
} visit_work;

/* Tasks that have ended are left as FOUND_GONE, and those that have moved have `has_woken` set. */
visit_work task_visit(task_visitor *visitor, tick_state *tick, const visit_plan *plan);

/* Charges the lost time, and forgets the window's ids. */
void task_visitor_close_window(task_visitor *visitor, tick_state *tick);
void task_visitor_free(task_visitor *visitor);
