#include "memory/live_blocks.h"

#include "os/pages.h"

#include <string.h>

enum {
    BUCKETS = 8192,
    SLOTS = BUCKETS * LIVE_BUCKET,
};

/* The bits of a slot's `info`. */
enum {
    OWNER_MASK = 31,
    WAS_RESIZED = 32,
    COUNT_SHIFT = 6,
    MAX_COUNT = 0xFFFF,
    SIZE_SHIFT = 22,
};

/* The address claims a slot, the handle publishes it, and whoever clears the handle frees it. */
typedef struct {
    _Atomic(const void *) block;
    _Atomic block_handle handle;
    _Atomic uint64_t info;
} slot;

/* A bucket's slots lie BUCKETS apart. Most processes hold few blocks, and so touch only the pages
 * of each bucket's first slot. With contiguous buckets, every page would in time be resident. */
typedef struct {
    _Atomic uint8_t depths[BUCKETS]; /* how many of its slots have ever been used */
    slot slots[SLOTS];
} buckets;

_Atomic uint8_t live_filter[1 << LIVE_FILTER_BITS];
static _Atomic(buckets *) table;
static _Atomic uint64_t serial;

bool live_blocks_open(void)
{
    if (table != NULL) {
        return true;
    }
    buckets *fresh = pages_map_sparse(sizeof *fresh);
    if (fresh == NULL) {
        return false;
    }
    buckets *none = NULL;
    if (!atomic_compare_exchange_strong(&table, &none, fresh)) {
        pages_unmap(fresh, sizeof *fresh);
    }
    return true;
}

void live_blocks_forget(void)
{
    if (table == NULL) {
        return;
    }
    memset((void *)live_filter, 0, sizeof live_filter);
    pages_zero(table, sizeof *table);
}

static size_t bucket_of(const void *block)
{
    return live_hash(block) % BUCKETS;
}

static slot *slot_of(block_handle handle)
{
    return &table->slots[handle % SLOTS];
}

static void deepen(_Atomic uint8_t *depth, uint8_t least)
{
    uint8_t known = *depth;
    while (known < least && !atomic_compare_exchange_weak(depth, &known, least)) {
    }
}

block_handle live_block_add(const void *block, size_t size, unsigned owner)
{
    buckets *all = table;
    size_t bucket = bucket_of(block);
    for (size_t i = bucket; i < SLOTS; i += BUCKETS) {
        slot *s = &all->slots[i];
        const void *none = NULL;
        if (atomic_compare_exchange_strong(&s->block, &none, block)) {
            block_handle handle = (++serial * SLOTS) + i;
            deepen(&all->depths[bucket], (uint8_t)((i / BUCKETS) + 1));
            live_filter[live_hash(block)]++;
            atomic_store_explicit(&s->info, size << SIZE_SHIFT | owner, memory_order_release);
            atomic_store_explicit(&s->handle, handle, memory_order_release);
            return handle;
        }
    }
    return 0;
}

size_t live_block_find(const void *block, block_handle handles[LIVE_BUCKET])
{
    if (block == NULL || !live_block_may_exist(block)) {
        return 0;
    }
    const buckets *all = table;
    size_t bucket = bucket_of(block);
    size_t count = 0;
    for (size_t k = 0, depth = all->depths[bucket]; k < depth; k++) {
        const slot *s = &all->slots[bucket + (k * BUCKETS)];
        if (s->block == block) {
            handles[count] = s->handle;
            count += s->block == block; /* or the slot has just gone to another */
        }
    }
    return count;
}

bool live_block_exists(block_handle handle)
{
    return handle != 0 && slot_of(handle)->handle == handle;
}

void live_block_remove(block_handle handle)
{
    if (handle == 0) {
        return;
    }
    slot *s = slot_of(handle);
    if (atomic_compare_exchange_strong(&s->handle, &handle, 0)) {
        live_filter[live_hash(s->block)]--;
        atomic_store_explicit(&s->block, NULL, memory_order_release);
    }
}

uint64_t live_blocks_remove_all_of(unsigned owner)
{
    uint64_t count = 0;
    for (const slot *s = table->slots, *end = s + SLOTS; s < end; s++) {
        block_handle handle = s->handle;
        if (handle != 0 && (s->info & OWNER_MASK) == owner) {
            live_block_remove(handle);
            count++;
        }
    }
    return count;
}

/* The info is read before the handle, and replaced only if it is still the same. */
bool live_block_note_resize(block_handle handle, size_t size, small_resize *out)
{
    _Atomic uint64_t *place = &slot_of(handle)->info;
    for (;;) {
        uint64_t info = *place;
        size_t last = info >> SIZE_SHIFT;
        if (!live_block_exists(handle) || (size > last ? size - last : last - size) > last / 16) {
            return false;
        }
        unsigned count = (info >> COUNT_SHIFT) & MAX_COUNT;
        *out = (small_resize){info & OWNER_MASK, count + (count < MAX_COUNT)};
        if (atomic_compare_exchange_weak(place, &info,
                                         size << SIZE_SHIFT | out->count << COUNT_SHIFT |
                                             WAS_RESIZED | out->owner)) {
            return true;
        }
    }
}

size_t live_block_take_new_size(block_handle handle)
{
    _Atomic uint64_t *place = &slot_of(handle)->info;
    uint64_t info = *place;
    if (!(info & WAS_RESIZED) || !live_block_exists(handle)) {
        return 0;
    }
    size_t size = info >> SIZE_SHIFT;
    atomic_compare_exchange_strong(place, &info, info & ~(uint64_t)WAS_RESIZED);
    return size;
}
