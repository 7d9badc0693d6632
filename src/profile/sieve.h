/* sieve.h: keeps a share of some items, and can shrink that share without having to know them.
 *
 * An item's rank depends only on the item, and those at or above the sieve's level pass. So what is
 * left after any number of shrinkings is what would have passed at the last level from the start:
 * early items and late ones are treated alike.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    RANKS = 256 /* four for each halving */
};

/* All zeros passes everything. */
typedef struct {
    int level;
    uint64_t kept; /* since it was last cleared */
    uint32_t kept_by_rank[RANKS];
} sieve;

/* `draw` is spread evenly over its range. An item with a `weight` above 1 is that many times as
 * likely to pass. */
int sieve_rank(uint32_t draw, double weight);

static inline bool sieve_passes(const sieve *s, int rank)
{
    return rank >= s->level;
}

bool sieve_keep(sieve *s, int rank); /* the same, and counts an item that passes */

/* Raises the level until at most one in `divisor` of the items that were kept would pass. */
void sieve_shrink(sieve *s, unsigned divisor);
void sieve_clear(sieve *s); /* forgets the items, but not the level */
