#include "profile/sieve.h"

#include <math.h>

int sieve_rank(uint32_t draw, double weight)
{
    double rank = 4 * log2((weight > 1 ? weight : 1) * 0x1p32 / ((double)draw + 1));
    return rank < RANKS - 1 ? (int)rank : RANKS - 1;
}

bool sieve_keep(sieve *s, int rank)
{
    if (!sieve_passes(s, rank)) {
        return false;
    }
    s->kept++;
    s->kept_by_rank[rank]++;
    return true;
}

void sieve_shrink(sieve *s, unsigned divisor)
{
    for (uint64_t left = s->kept; left > s->kept / divisor && s->level < RANKS; s->level++) {
        left -= s->kept_by_rank[s->level];
    }
}

void sieve_clear(sieve *s)
{
    *s = (sieve){.level = s->level};
}
