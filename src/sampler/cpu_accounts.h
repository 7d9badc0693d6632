/* cpu_accounts.h: makes a window's CPU samples add up to what the clocks say.
 *
 * Samples say where CPU went, and clocks how much. An account holds the clock's figure for a
 * thread, or for the jobs of one origin. When the window ends, its samples are scaled to that
 * figure. Nothing is carried from one sample to the next, which would favour whatever is seen
 * first.
 *
 * An account that is too small to be sure of a sample joins a pool of its like. Scaling it alone
 * would leave the CPU of those with no sample on no stack, and hundreds of them add up.
 *
 * Ownership: all zeros is an empty set. Ids are those of one window, and die at _reset().
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    16,384 accounts, and as many again for threads alone. The rest go straight to a pool.
 */
#pragma once

#include "base/addr_map.h"
#include "base/buffer.h"
#include "context/running_jobs.h"
#include "profile/window.h"

typedef struct {
    buffer accounts;
    addr_map by_key;
    bool has_short_windows; /* as in sampler_config; the owner may set this */
} cpu_accounts;

/* Both give ACCOUNT_NONE when out of memory, which the other calls ignore. */
account_id account_of_thread(cpu_accounts *set, uint64_t thread_id);
account_id account_of_job(cpu_accounts *set, job_group group);

/* `cpu_ns` is negative for the part of a thread's CPU that was a job's. */
void account_add(cpu_accounts *set, account_id id, int64_t cpu_ns);

/* These describe an <unattributed> sample, should the account need one. Jobs of one kind were
 * submitted from the same frames, so they share a stack. */
void account_set_labels(cpu_accounts *set, account_id id, labels_id labels);
void account_set_stack_of_kind(cpu_accounts *set, account_id id, stack_id stack);

/* Whether to describe this job now, which takes system calls. Small jobs of one kind have an
 * allowance, as their pool soon has samples enough for them all. */
bool account_claim_description(cpu_accounts *set, account_id id, int64_t period_ns);

/* A thread's clock cannot be read once it has ended, so its samples may stand for more. */
void account_note_ended(cpu_accounts *set, account_id id);

/* Scales the samples of `win`, which may be a copy, and adds those of <unattributed>. `period_ns`
 * is that of the ticks. `spare_ns` is the process's CPU that is in no account; the
 * result is how much of that has been given to threads that ended. */
int64_t cpu_accounts_settle(cpu_accounts *set, window *win, int64_t period_ns, int64_t spare_ns);

size_t cpu_accounts_count(const cpu_accounts *set);
void cpu_accounts_reset(cpu_accounts *set); /* also frees its memory */
