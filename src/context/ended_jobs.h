/* ended_jobs.h: the CPU that each job used, by its worker's clock, on its way to every sampler.
 *
 * Ownership: one ring per process; each sampler has its own cursor.
 * Threads:   any number write and read, and nobody waits.
 * Fork:      a child's samplers start at the end of the ring.
 * Limits:    a reader that falls 4,096 jobs behind loses the oldest. Their CPU stays their
 *            thread's.
 */
#pragma once

#include "context/running_jobs.h"

#include <stdbool.h>

typedef struct {
    running_job job;
    uintptr_t thread_state;
    uint64_t thread_id;
    int64_t cpu_at_end_ns;
} ended_job;

void ended_jobs_add(const ended_job *job);
uint64_t ended_jobs_count(void);
bool ended_jobs_read(uint64_t *cursor, ended_job *out); /* false when there is no more for now */
