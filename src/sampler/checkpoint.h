/* checkpoint.h: the time that the sampler has not yet put in its window, for a copy of that window.
 *
 * Closing a window would settle it too, but cuts stalls in two and reads every task again. A draft
 * changes nothing in the sampler, so the finished profile is the same however many were taken.
 *
 * Ownership: nothing is kept. bench->render.win is the copy, for the length of the call.
 * Threads:   one sampler.
 * Fork:      nothing to do.
 * Limits:    a task that has had no visit yet is left out, and so is CPU that waits for a stack.
 */
#pragma once

#include "sampler/task_table.h"

void draft_open_samples(const thread_table *threads, const task_table *tasks, workbench *bench);
