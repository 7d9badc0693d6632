#include "context/begun_requests.h"

#include "base/ring.h"
#include "interp/births.h"
#include "interp/current_thread.h"

enum {
    RECORDS = 1 << 12
};

static _Atomic uint64_t words[RING_WORDS(begun_request, RECORDS)];
static ring requests = {.words = words, .records = RECORDS, .record_bytes = sizeof(begun_request)};

void begun_requests_add(const request_record *request)
{
    task_ref task = births_wants_waits() ? current_task_ref() : 0;
    if (task != 0) {
        ring_add(&requests, &(begun_request){(uintptr_t)request, request->id, task},
                 sizeof(begun_request));
    }
}

uint64_t begun_requests_end(void)
{
    return requests.written;
}

bool begun_requests_read(uint64_t *cursor, begun_request *out)
{
    uint64_t lost = 0; /* those are sampled like any other */
    return ring_read(&requests, cursor, out, &lost);
}
