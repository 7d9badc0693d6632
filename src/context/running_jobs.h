/* running_jobs.h: for each thread, the origins of the jobs that it is running.
 *
 * Ownership: one per process. It borrows each origin from _enter() to _leave().
 * Threads:   a worker writes its own entries and any thread reads them, all without waiting.
 * Fork:      the child calls _forget(); a _leave() after that does nothing.
 * Limits:    4,096 entries, and JOBS_PER_THREAD for threads whose ids are equal modulo 512.
 *            A job that finds no room runs without an origin, and is counted.
 */
#pragma once

#include "context/job_origin.h"
#include "context/request_context.h"

#include <stddef.h>
#include <stdint.h>

/* More than one, because under gevent all of a pool's workers share one thread. */
enum {
    JOBS_PER_THREAD = 8
};

/* Two hashes that say whose CPU a job's is. */
typedef struct {
    uint64_t kind;      /* of the callable and the code that submitted it; 0 if it is not timed */
    uint64_t submitter; /* of its request, and of its origin or else the worker */
} job_group;

typedef struct {
    uint64_t job;     /* counts up from 1, so an inner job's is the higher */
    uintptr_t frame;  /* the Python frame that called the job */
    uintptr_t origin; /* 0 for a job that no task submitted */
    uint64_t origin_hash;
    job_group group;
    int64_t cpu_at_start_ns; /* on the worker's clock */
    request_handle request;  /* only of a job that is timed */
} running_job;

/* Returns the job's number, for _leave(), and ignores the one in `job`. `thread` is not 0. */
uint64_t running_jobs_enter(uint64_t thread, const running_job *job);
void running_jobs_leave(uint64_t thread, uint64_t job);

typedef struct {
    running_job jobs[JOBS_PER_THREAD];
    size_t count;
    /* Rises whenever the thread enters a job, which reveals one that ran between two reads. */
    uint32_t entries;
} job_list;

void running_jobs_read(uint64_t thread, job_list *list);
void running_jobs_forget(void);

/* A thread has at most one. All zeros for none. */
running_job timed_job_of(const job_list *list);
