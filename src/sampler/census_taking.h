#pragma once

#include "sampler/census.h"
#include "sampler/task_table.h"

census *census_new(const thread_table *threads, const task_table *tasks, const tick_state *tick);
