#include "context/queued_jobs.h"

#include "base/hash.h"
#include "context/job_origin.h"

enum {
    BUCKETS = 2048,
    WAYS = 8, /* one cache line */
    STARTED = 1,
};

static _Atomic uintptr_t futures[BUCKETS][WAYS];
static _Atomic uint64_t version;

static _Atomic uintptr_t *bucket_of(uintptr_t future)
{
    return futures[hash_mix(0, future) % BUCKETS];
}

static void free_slot(_Atomic uintptr_t *place)
{
    *place = 0;
    version++;
}

void queued_jobs_add(queue_ticket *ticket, uintptr_t future)
{
    _Atomic uintptr_t *bucket = bucket_of(future);
    for (size_t i = 0; i < WAYS; i++) {
        uintptr_t nothing = 0;
        if (*ticket == STARTED) {
            return;
        }
        if (atomic_compare_exchange_strong(&bucket[i], &nothing, future)) {
            if (!atomic_compare_exchange_strong(ticket, &nothing, (uintptr_t)&bucket[i])) {
                free_slot(&bucket[i]);
            }
            return;
        }
    }
    job_overflows++;
}

void queued_jobs_remove(queue_ticket *ticket)
{
    uintptr_t place = atomic_exchange(ticket, STARTED);
    if (place > STARTED) {
        free_slot((_Atomic uintptr_t *)place);
    }
}

bool queued_jobs_has(uintptr_t future)
{
    const _Atomic uintptr_t *bucket = bucket_of(future);
    bool found = false;
    for (size_t i = 0; i < WAYS; i++) {
        found |= bucket[i] == future;
    }
    return found;
}

uint64_t queued_jobs_version(void)
{
    return version;
}
