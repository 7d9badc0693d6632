/* job.h: what the jobs of threads, of processes and of task queues share. All need the GIL. */
#pragma once

#include "binding/binding.h"
#include "context/running_jobs.h"

/* Whom a job works for. Each is NULL or an owned reference, and none is to an application object.
 */
typedef struct {
    origin *from;
    PyObject *values[CONTEXT_VARIABLES];
} job_context;

/* `value` may be NULL. It keeps any exception that is set. */
void context_variable_set(int variable, PyObject *value);

/* From another process. NULL, perhaps with an exception, unless labels() could have made them. */
PyObject *labels_from_pairs(text pairs);

void job_context_of_variables(job_context *out); /* leaves `from` NULL */
void job_context_release(job_context *context);
request_handle job_context_handle(const job_context *context);

/* Tells the samplers that this thread works for `context` inside `frame`, until job_leave(). Its
 * CPU is measured unless `kind`, a hash of what it runs, is 0. */
running_job job_enter(const job_context *context, uintptr_t frame, uint64_t kind);
void job_leave(const job_context *context, const running_job *running);

/* A Job that came from another process. It takes over `context`. As job_new() if out of memory. */
PyObject *job_of_context(PyObject *callable, job_context *context);

/* A callable that pickles as `resumer(message, "", callable)`. NULL, with no exception, if the
 * callable should be sent as it is. */
PyObject *sent_job_new(PyObject *callable, PyObject *resumer);
