/* thread_cpu.h: puts a thread's CPU, and the samples that it took of itself, into accounts.
 *
 * Ownership: the state is part of each sampled_thread.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 */
#pragma once

#include "context/ended_jobs.h"
#include "sampler/sampled_thread.h"

/* The account of the job, or if that is not timed, of the thread. */
account_id thread_cpu_account(sampled_thread *t, window *win, threads_shared *shared,
                              job_group job);

/* For CPU that its clock has shown. */
void thread_cpu_charge(sampled_thread *t, window *win, threads_shared *shared, int64_t gained_ns);

/* These move CPU from a worker's account to its job's. `t` is NULL if the worker is not known. */
void thread_cpu_charge_ended_job(sampled_thread *t, const tick_state *tick, threads_shared *shared,
                                 const ended_job *ended);
void thread_cpu_charge_running_job(sampled_thread *t, const tick_state *tick,
                                   threads_shared *shared);

/* Keeps a drained EVENT_CPU, whose labels are in `source`, until the thread is polled. */
void thread_cpu_take_event(sampled_thread *t, const tick_state *tick, threads_shared *shared,
                           const event *drained, const window *source);
