#include "context/ended_requests.h"

#include <stdatomic.h>

enum {
    SLOTS = 4096,
    WORDS = sizeof(ended_request) / sizeof(uint64_t),
    HEAD_WORDS = offsetof(ended_request, endpoint) / sizeof(uint64_t),
};

typedef struct {
    _Atomic uint64_t number; /* of the request in it, from 1; 0 while it is being written */
    _Atomic uint64_t words[WORDS];
} slot;

static slot ring[SLOTS];
static _Atomic uint64_t written;

void ended_requests_add(const ended_request *request)
{
    uint64_t words[WORDS] = {0};
    memcpy(words, request, offsetof(ended_request, endpoint) + request->endpoint_size);
    uint64_t number = ++written;
    slot *s = &ring[number % SLOTS];
    s->number = 0;
    for (size_t i = 0; i < HEAD_WORDS + ((request->endpoint_size + 7) / 8); i++) {
        atomic_store_explicit(&s->words[i], words[i], memory_order_release);
    }
    s->number = number;
}

uint64_t ended_requests_count(void)
{
    return written;
}

bool ended_requests_read(uint64_t *cursor, ended_request *out, uint64_t *lost)
{
    for (uint64_t end; *cursor < (end = written);) {
        if (end - *cursor >= SLOTS) {
            *lost += end - *cursor - (SLOTS / 2);
            *cursor = end - (SLOTS / 2);
        }
        uint64_t number = *cursor + 1;
        const slot *s = &ring[number % SLOTS];
        if (s->number != number) {
            return false; /* it is still being written */
        }
        uint64_t words[WORDS];
        for (size_t i = 0; i < WORDS; i++) {
            words[i] = s->words[i];
        }
        if (s->number == number) {
            memcpy(out, words, sizeof *out);
            *cursor = number;
            return true;
        }
    }
    return false;
}
