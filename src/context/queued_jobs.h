/* queued_jobs.h: the futures of the jobs that tasks have submitted and no worker has started.
 *
 * Ownership: one set per process. Each job owns its ticket, which is all zeros at first.
 * Threads:   any; nobody waits. A worker may start a job before its submitter has listed it.
 * Fork:      the child keeps the parent's entries until their jobs are freed; none will start.
 * Limits:    about 16,000 futures. A job that finds no room shows no queue time, and is counted.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef _Atomic uintptr_t queue_ticket;

void queued_jobs_add(queue_ticket *ticket, uintptr_t future);
void queued_jobs_remove(queue_ticket *ticket); /* may be repeated, and may come first */
bool queued_jobs_has(uintptr_t future);

uint64_t queued_jobs_version(void); /* changes when a future leaves */
