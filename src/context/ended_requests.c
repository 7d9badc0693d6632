#include "context/ended_requests.h"

#include "base/ring.h"

enum {
    UNTRACED_RECORDS = 1 << 14,
    TRACED_RECORDS = 1 << 12,
};

/* These come far faster, so they leave out the name and have a longer ring. */
typedef struct {
    timed_request request;
    uint64_t endpoint;
} untraced_request;

static _Atomic uint64_t untraced_words[RING_WORDS(untraced_request, UNTRACED_RECORDS)];
static _Atomic uint64_t traced_words[RING_WORDS(ended_request, TRACED_RECORDS)];
static ring untraced = {untraced_words, UNTRACED_RECORDS, sizeof(untraced_request), 0};
static ring traced = {traced_words, TRACED_RECORDS, sizeof(ended_request), 0};

void ended_requests_add(timed_request request, uint32_t endpoint)
{
    ring_add(&untraced, &(untraced_request){request, endpoint}, sizeof(untraced_request));
}

void ended_requests_add_traced(const ended_request *request)
{
    ring_add(&traced, request, offsetof(ended_request, endpoint) + request->endpoint_size);
}

requests_cursor ended_requests_end(void)
{
    return (requests_cursor){untraced.written, traced.written};
}

bool ended_requests_read(requests_cursor *cursor, requests_cursor until, ended_request *out,
                         uint64_t *lost)
{
    untraced_request found;
    if (cursor->untraced < until.untraced &&
        ring_read(&untraced, &cursor->untraced, &found, lost)) {
        text name = endpoint_name((uint32_t)found.endpoint);
        out->request = found.request;
        out->root_span_id = 0;
        out->endpoint_size = name.size;
        memcpy(out->endpoint, name.bytes, name.size);
        return true;
    }
    return cursor->traced < until.traced && ring_read(&traced, &cursor->traced, out, lost);
}
