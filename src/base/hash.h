/* hash.h: quick, unkeyed hashes for our own tables, and a small random number generator. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Folds `word` into `hash`. Every bit of the result depends on every bit of both. */
static inline uint64_t hash_mix(uint64_t hash, uint64_t word)
{
    uint64_t x = (hash * 0x9E3779B97F4A7C15ULL + 1) ^ word;
    x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93ULL;
    x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93ULL;
    return x ^ (x >> 32);
}

static inline uint64_t hash_bytes(const void *bytes, size_t size)
{
    const unsigned char *next = bytes;
    uint64_t hash = size;
    uint64_t word = 0;
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = hash_mix(hash, word);
    }
    word = 0;
    if (size > 0) {
        memcpy(&word, next, size);
    }
    return hash_mix(hash, word);
}

/* Fletcher's, which is several times as fast as that. `bytes` is aligned for whole words. */
static inline uint64_t checksum_words(const void *bytes, size_t size)
{
    const uint64_t *words = bytes;
    uint64_t sum = 0;
    uint64_t sum_of_sums = 0;
    for (size_t i = 0; i < size / sizeof *words; i++) {
        sum += words[i];
        sum_of_sums += sum;
    }
    return hash_mix(hash_mix(0, sum), sum_of_sums);
}

/* For jitter. rand() would disturb the application's sequence. Any state is a good seed. */
static inline uint64_t random_next(uint64_t *state)
{
    return hash_mix(0, ++*state);
}

/* Above 0, up to 1. */
static inline double random_fraction(uint64_t *state)
{
    return (double)((random_next(state) >> 11) + 1) * 0x1p-53;
}
