/* ring.h: records of one size, which any thread adds and each of several readers sees in turn.
 *
 * Ownership: a ring and its words are static, and start as zeros. Each reader has its own cursor.
 * Threads:   any number write and read, and nobody waits.
 * Fork:      a child's readers start at the end of the ring.
 * Limits:    a reader that falls a whole ring behind loses the oldest, and counts them.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each record follows its number, which counts from 1, and is 0 while it is being written. */
#define RING_WORDS(type, records) ((records) * (1 + (sizeof(type) / sizeof(uint64_t))))

typedef struct {
    _Atomic uint64_t *words; /* RING_WORDS() of them */
    size_t records;          /* a power of two */
    size_t record_bytes;     /* a multiple of 8 */
    _Atomic uint64_t written;
} ring;

void ring_add(ring *r, const void *record, size_t used_bytes); /* the rest is left as it was */

/* False when there is no more for now. */
bool ring_read(const ring *r, uint64_t *cursor, void *out, uint64_t *lost);
