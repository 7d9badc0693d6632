#include "base/ring.h"

#include <string.h>

enum {
    WORD = sizeof(uint64_t)
};

static _Atomic uint64_t *slot_of(const ring *r, uint64_t number)
{
    return &r->words[(number & (r->records - 1)) * (1 + (r->record_bytes / WORD))];
}

void ring_add(ring *r, const void *record, size_t used_bytes)
{
    uint64_t number = ++r->written;
    _Atomic uint64_t *slot = slot_of(r, number);
    atomic_store_explicit(slot, 0, memory_order_relaxed);
    for (size_t at = 0; at < used_bytes; at += WORD) {
        uint64_t word = 0;
        memcpy(&word, (const char *)record + at, used_bytes - at < WORD ? used_bytes - at : WORD);
        atomic_store_explicit(&slot[1 + (at / WORD)], word, memory_order_release);
    }
    atomic_store_explicit(slot, number, memory_order_release);
}

bool ring_read(const ring *r, uint64_t *cursor, void *out, uint64_t *lost)
{
    for (uint64_t end; *cursor < (end = r->written);) {
        if (end - *cursor >= r->records) {
            *lost += end - *cursor - (r->records / 2);
            *cursor = end - (r->records / 2);
        }
        uint64_t number = *cursor + 1;
        const _Atomic uint64_t *slot = slot_of(r, number);
        if (*slot != number) {
            return false; /* it is still being written */
        }
        for (size_t at = 0; at < r->record_bytes; at += WORD) {
            uint64_t word = slot[1 + (at / WORD)];
            memcpy((char *)out + at, &word, WORD);
        }
        if (*slot == number) {
            *cursor = number;
            return true;
        }
    }
    return false;
}
