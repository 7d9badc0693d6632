#include "memory/live_blocks.h"

#include "os/pages.h"

#include <string.h>

enum {
    BUCKETS = 8192,
    SLOTS = BUCKETS * LIVE_BUCKET,
};

/* The bits of a note. */
enum {
    OWNER_MASK = 31,
    HAS_CREPT = 32,
    COUNT_SHIFT = 6,
    MAX_COUNT = 0xFFFF,
    SIZE_SHIFT = 22,
};

/* The address claims a slot, and the ticket publishes it. Whoever takes the ticket out vacates it.
 */
typedef struct {
    _Atomic(const void *) block;
    _Atomic live_ticket ticket;
    _Atomic uint64_t note;
} slot;

/* A bucket's slots lie BUCKETS apart. Most processes hold few blocks, and so touch only the pages
 * of the first slots, where whole buckets side by side would in time make all of them resident. */
typedef struct {
    _Atomic uint8_t depths[BUCKETS]; /* how many of its slots have ever been used */
    slot slots[SLOTS];
} buckets;

_Atomic uint8_t live_filter[1 << LIVE_FILTER_BITS];
static _Atomic(buckets *) table;
static _Atomic uint64_t serial;

bool live_table_open(void)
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

void live_table_forget(void)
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

static slot *slot_of(live_ticket ticket)
{
    return &table->slots[ticket % SLOTS];
}

static void deepen(_Atomic uint8_t *depth, uint8_t least)
{
    uint8_t known = *depth;
    while (known < least && !atomic_compare_exchange_weak(depth, &known, least)) {
    }
}

live_ticket live_add(const void *block, size_t size, unsigned owner)
{
    buckets *all = table;
    size_t bucket = bucket_of(block);
    for (size_t i = bucket; i < SLOTS; i += BUCKETS) {
        slot *s = &all->slots[i];
        const void *none = NULL;
        if (atomic_compare_exchange_strong(&s->block, &none, block)) {
            live_ticket ticket = (++serial * SLOTS) + i;
            deepen(&all->depths[bucket], (uint8_t)((i / BUCKETS) + 1));
            live_filter[live_hash(block)]++;
            atomic_store_explicit(&s->note, size << SIZE_SHIFT | owner, memory_order_release);
            atomic_store_explicit(&s->ticket, ticket, memory_order_release);
            return ticket;
        }
    }
    return 0;
}

size_t live_find(const void *block, live_ticket tickets[LIVE_BUCKET])
{
    if (block == NULL || !live_may_hold(block)) {
        return 0;
    }
    const buckets *all = table;
    size_t bucket = bucket_of(block);
    size_t count = 0;
    for (size_t k = 0, depth = all->depths[bucket]; k < depth; k++) {
        const slot *s = &all->slots[bucket + (k * BUCKETS)];
        if (s->block == block) {
            tickets[count] = s->ticket;
            count += s->block == block; /* or the slot has just gone to another */
        }
    }
    return count;
}

bool live_holds(live_ticket ticket)
{
    return ticket != 0 && slot_of(ticket)->ticket == ticket;
}

void live_end(live_ticket ticket)
{
    if (ticket == 0) {
        return;
    }
    slot *s = slot_of(ticket);
    if (atomic_compare_exchange_strong(&s->ticket, &ticket, 0)) {
        live_filter[live_hash(s->block)]--;
        atomic_store_explicit(&s->block, NULL, memory_order_release);
    }
}

uint64_t live_end_all_of(unsigned owner)
{
    uint64_t count = 0;
    for (const slot *s = table->slots, *end = s + SLOTS; s < end; s++) {
        live_ticket ticket = s->ticket;
        if (ticket != 0 && (s->note & OWNER_MASK) == owner) {
            live_end(ticket);
            count++;
        }
    }
    return count;
}

/* The note is read before the ticket, and replaced only if it is still the same. */
bool live_note_creep(live_ticket ticket, size_t size, live_creep *out)
{
    _Atomic uint64_t *place = &slot_of(ticket)->note;
    for (;;) {
        uint64_t note = *place;
        size_t last = note >> SIZE_SHIFT;
        if (!live_holds(ticket) || (size > last ? size - last : last - size) > last / 16) {
            return false;
        }
        unsigned count = (note >> COUNT_SHIFT) & MAX_COUNT;
        *out = (live_creep){note & OWNER_MASK, count + (count < MAX_COUNT)};
        if (atomic_compare_exchange_weak(place, &note,
                                         size << SIZE_SHIFT | out->count << COUNT_SHIFT |
                                             HAS_CREPT | out->owner)) {
            return true;
        }
    }
}

size_t live_take_creep(live_ticket ticket)
{
    _Atomic uint64_t *place = &slot_of(ticket)->note;
    uint64_t note = *place;
    if (!(note & HAS_CREPT) || !live_holds(ticket)) {
        return 0;
    }
    size_t size = note >> SIZE_SHIFT;
    atomic_compare_exchange_strong(place, &note, note & ~(uint64_t)HAS_CREPT);
    return size;
}
