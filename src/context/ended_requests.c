#include "context/ended_requests.h"

#include "base/ring.h"

static _Atomic uint64_t words[RING_WORDS(ended_request)];
static ring requests = {.words = words, .record_bytes = sizeof(ended_request)};

void ended_requests_add(const ended_request *request)
{
    ring_add(&requests, request, offsetof(ended_request, endpoint) + request->endpoint_size);
}

uint64_t ended_requests_count(void)
{
    return requests.written;
}

bool ended_requests_read(uint64_t *cursor, ended_request *out, uint64_t *lost)
{
    return ring_read(&requests, cursor, out, lost);
}
