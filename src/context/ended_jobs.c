#include "context/ended_jobs.h"

#include "base/ring.h"

enum {
    RECORDS = 1 << 12
};

static _Atomic uint64_t words[RING_WORDS(ended_job, RECORDS)];
static ring jobs = {.words = words, .records = RECORDS, .record_bytes = sizeof(ended_job)};

void ended_jobs_add(const ended_job *job)
{
    ring_add(&jobs, job, sizeof *job);
}

uint64_t ended_jobs_count(void)
{
    return jobs.written;
}

bool ended_jobs_read(uint64_t *cursor, ended_job *out)
{
    return ring_read(&jobs, cursor, out, &(uint64_t){0});
}
