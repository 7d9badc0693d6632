/* checkpoint.h: adds the time that is still in open samples to a copy of the window.
 *
 * Closing the window would do that too, but it cuts stalls in two and reads every task again. This
 * changes nothing in the sampler, so the finished profile is the same with or without checkpoints.
 * It leaves out tasks that have not been read yet, and CPU that has not been charged to a stack.
 */
#pragma once

#include "sampler/task_table.h"

/* `tick.win` is the copy. */
void checkpoint_open_samples(const thread_table *threads, const task_table *tasks, tick_state tick);
