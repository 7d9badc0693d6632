#include "context/running_jobs.h"

#include "os/memory_order.h"

#include <stdatomic.h>

enum {
    BUCKETS = 512
};

/* `thread` claims the slot, and `job` publishes it. No job number is used twice, so a reader that
 * sees the same one before and after has seen one entry whole. */
typedef struct {
    _Atomic uint64_t thread;
    _Atomic uint64_t job;
    _Atomic uintptr_t frame;
    _Atomic uintptr_t origin;
    _Atomic uint64_t origin_hash;
    _Atomic uint64_t kind;
    _Atomic uint64_t submitter;
    _Atomic int64_t cpu_at_start_ns;
    _Atomic uintptr_t objects[CONTEXT_VARIABLES];
    _Atomic uint64_t request_hash;
} slot;

static slot buckets[BUCKETS][JOBS_PER_THREAD];
static _Atomic uint32_t entries[BUCKETS];
static _Atomic uint64_t last_job;

uint64_t running_jobs_enter(uint64_t thread, const running_job *job)
{
    uint64_t number = ++last_job;
    entries[thread % BUCKETS]++;
    for (size_t i = 0; i < JOBS_PER_THREAD; i++) {
        slot *s = &buckets[thread % BUCKETS][i];
        uint64_t nobody = 0;
        if (atomic_compare_exchange_strong(&s->thread, &nobody, thread)) {
            atomic_store_explicit(&s->frame, job->frame, memory_order_release);
            atomic_store_explicit(&s->origin, job->origin, memory_order_release);
            atomic_store_explicit(&s->origin_hash, job->origin_hash, memory_order_release);
            atomic_store_explicit(&s->kind, job->group.kind, memory_order_release);
            atomic_store_explicit(&s->submitter, job->group.submitter, memory_order_release);
            atomic_store_explicit(&s->cpu_at_start_ns, job->cpu_at_start_ns, memory_order_release);
            const request_handle *request = &job->request;
            for (int k = 0; k < CONTEXT_VARIABLES; k++) {
                atomic_store_explicit(&s->objects[k], request->objects[k], memory_order_release);
            }
            atomic_store_explicit(&s->request_hash, request->hash, memory_order_release);
            atomic_store_explicit(&s->job, number, memory_order_release);
            order_stores(); /* before the interpreter's, which push the job's frames */
            return number;
        }
    }
    job_overflows++;
    return number;
}

static void free_slot(slot *s)
{
    atomic_store_explicit(&s->job, 0, memory_order_release);
    atomic_store_explicit(&s->thread, 0, memory_order_release);
}

void running_jobs_leave(uint64_t thread, uint64_t job)
{
    for (size_t i = 0; i < JOBS_PER_THREAD; i++) {
        slot *s = &buckets[thread % BUCKETS][i];
        if (s->job == job) {
            free_slot(s);
            order_stores(); /* likewise, before the frames of what the worker does next */
            return;
        }
    }
}

static size_t find_jobs(uint64_t thread, running_job found[JOBS_PER_THREAD])
{
    if (last_job == 0) {
        return 0; /* and the table's pages stay untouched */
    }
    size_t count = 0;
    for (size_t i = 0; i < JOBS_PER_THREAD; i++) {
        const slot *s = &buckets[thread % BUCKETS][i];
        uint64_t job = s->job;
        if (job != 0 && s->thread == thread) {
            found[count] = (running_job){job,
                                         s->frame,
                                         s->origin,
                                         s->origin_hash,
                                         {s->kind, s->submitter},
                                         s->cpu_at_start_ns,
                                         {.hash = s->request_hash}};
            for (int k = 0; k < CONTEXT_VARIABLES; k++) {
                found[count].request.objects[k] = s->objects[k];
            }
            count += s->job == job;
        }
    }
    return count;
}

void running_jobs_read(uint64_t thread, job_list *list)
{
    list->entries = entries[thread % BUCKETS];
    list->count = find_jobs(thread, list->jobs);
}

running_job timed_job_of(const job_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->jobs[i].group.kind != 0) {
            return list->jobs[i];
        }
    }
    return (running_job){0};
}

void running_jobs_forget(void)
{
    for (size_t i = 0; last_job != 0 && i < (size_t)BUCKETS * JOBS_PER_THREAD; i++) {
        slot *s = &buckets[i / JOBS_PER_THREAD][i % JOBS_PER_THREAD];
        if (s->thread != 0) {
            free_slot(s);
        }
    }
    job_overflows = 0;
}
