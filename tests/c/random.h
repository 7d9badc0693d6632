/* random.h: numbers that are the same at every run, so that a failure can be repeated. */
#pragma once

#include <stdint.h>

static inline uint64_t random_next(uint64_t *state)
{
    *state = (*state * 6364136223846793005ULL) + 1442695040888963407ULL;
    return *state >> 33;
}

static inline uint64_t random_below(uint64_t *state, uint64_t limit)
{
    return random_next(state) % limit;
}
