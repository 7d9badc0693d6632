/* live_blocks.h: the sampled blocks that have not been freed.
 *
 * It knows only their addresses and sizes. Whoever adds a block keeps its stack and weight, and a
 * handle with which to ask whether it is still alive.
 *
 * Ownership: one per process, never freed.
 * Threads:   any, with or without the GIL; nobody waits.
 * Fork:      the child calls _forget(), after which no handle is valid.
 * Limits:    131,072 entries in buckets of LIVE_BUCKET. It reserves 3 MiB, of which a small
 *            heap touches 200 KiB.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t block_handle; /* never 0, and never given out twice */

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

/* For most blocks, this test is all that we add to free(). */
static inline bool live_block_may_exist(const void *block)
{
    return atomic_load_explicit(&live_filter[live_hash(block)], memory_order_relaxed) != 0;
}

bool live_blocks_open(void); /* before the first _add(); false when out of memory */
void live_blocks_forget(void);

/* A block may be added more than once. 0 if there is no room. `owner` is below 32. */
block_handle live_block_add(const void *block, size_t size, unsigned owner);
size_t live_block_find(const void *block, block_handle handles[LIVE_BUCKET]); /* returns how many */

/* Both accept 0, and the handle of a block that has been removed. */
bool live_block_exists(block_handle handle);
void live_block_remove(block_handle handle);

/* Returns how many it removed. */
uint64_t live_blocks_remove_all_of(unsigned owner);

typedef struct {
    unsigned owner;
    unsigned count; /* how many this block has had, up to a limit */
} small_resize;

/* For a block that was resized in place. If the size has changed by at most a sixteenth, records it
 * and returns true. */
bool live_block_note_resize(block_handle handle, size_t size, small_resize *out);

/* The size, if one has been recorded since the last call; else 0. */
size_t live_block_take_new_size(block_handle handle);
