/* task_probes.h: the first step of a visit, which finds the tasks that have moved. */
#pragma once

#include "sampler/task_visitor.h"

/* Sets `has_moved` in those tasks and their pages, and settles the ones that need no read. */
void task_probes_take(const visit *v);
