/* live_blocks.h: the sampled blocks that have not been freed.
 *
 * It knows only their addresses and sizes. Whoever adds one keeps what else is known of it, with a
 * ticket by which to ask whether it is still there.
 *
 * Ownership: one per process, never freed.
 * Threads:   any, with or without the GIL; nobody waits.
 * Fork:      the child calls _forget(), after which no ticket is valid.
 * Limits:    131,072 entries in buckets of LIVE_BUCKET. Of 3 MiB, 200 KiB serve a small heap.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t live_ticket; /* never 0, and never given out twice */

enum {
    LIVE_BUCKET = 16,
    LIVE_FILTER_BITS = 16,
};

/* How many entries there are for the addresses of each hash. */
extern __attribute__((visibility("hidden"))) _Atomic uint8_t live_filter[1 << LIVE_FILTER_BITS];

static inline size_t live_hash(const void *block)
{
    return ((uint32_t)(uintptr_t)block * UINT32_C(0x9E3779B1)) >> (32 - LIVE_FILTER_BITS);
}

/* The whole cost of freeing most blocks. */
static inline bool live_may_hold(const void *block)
{
    return atomic_load_explicit(&live_filter[live_hash(block)], memory_order_relaxed) != 0;
}

bool live_table_open(void); /* before the first _add(); false when out of memory */
void live_table_forget(void);

/* A block may be added more than once. 0 if there is no room. `owner` is below 32. */
live_ticket live_add(const void *block, size_t size, unsigned owner);
size_t live_find(const void *block, live_ticket tickets[LIVE_BUCKET]); /* returns how many */

/* Both accept 0, and a ticket that has ended. */
bool live_holds(live_ticket ticket);
void live_end(live_ticket ticket);

/* Returns how many it ended. */
uint64_t live_end_all_of(unsigned owner);

typedef struct {
    unsigned owner;
    unsigned count; /* of this block's, up to a limit */
} live_creep;

/* For a block that was resized in place. True, with the size noted, if that is within a sixteenth
 * of the last. */
bool live_note_creep(live_ticket ticket, size_t size, live_creep *out);

/* The size, if one has been noted since the last call; else 0. */
size_t live_take_creep(live_ticket ticket);
