#include "sampler/census_taking.h"

#include "base/private_heap.h"

struct census {
    moment at;
};

census *census_new(const thread_table *threads, const task_table *tasks, const tick_state *tick)
{
    (void)threads;
    (void)tasks;
    (void)tick;
    return private_calloc(1, sizeof(census));
}

void census_free(census *known)
{
    private_free(known);
}
