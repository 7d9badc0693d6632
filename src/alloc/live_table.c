#include "alloc/live_table.h"

#include <string.h>
#include <sys/mman.h>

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
    _Atomic(const void *) blocks[SLOTS];
    _Atomic live_ticket tickets[SLOTS];
    _Atomic uint64_t notes[SLOTS];
} slots;

_Atomic uint8_t live_filter[1 << LIVE_FILTER_BITS];
static _Atomic(slots *) table;
static _Atomic uint64_t serial;

bool live_table_open(void)
{
    if (table != NULL) {
        return true;
    }
    slots *fresh =
        mmap(NULL, sizeof *fresh, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    slots *none = NULL;
    if (fresh != MAP_FAILED && !atomic_compare_exchange_strong(&table, &none, fresh)) {
        munmap(fresh, sizeof *fresh);
    }
    return table != NULL;
}

void live_table_forget(void)
{
    if (table == NULL) {
        return;
    }
    memset((void *)live_filter, 0, sizeof live_filter);
    if (madvise(table, sizeof *table, MADV_DONTNEED) != 0) { /* as for locked memory */
        memset(table, 0, sizeof *table);
    }
}

static size_t first_slot(const void *block)
{
    return live_hash(block) % BUCKETS * LIVE_BUCKET;
}

live_ticket live_add(const void *block, size_t size, unsigned owner)
{
    slots *all = table;
    for (size_t i = first_slot(block), end = i + LIVE_BUCKET; i < end; i++) {
        const void *none = NULL;
        if (all->blocks[i] == NULL &&
            atomic_compare_exchange_strong(&all->blocks[i], &none, block)) {
            live_ticket ticket = (++serial * SLOTS) + i;
            live_filter[live_hash(block)]++;
            atomic_store_explicit(&all->notes[i], size << SIZE_SHIFT | owner, memory_order_release);
            atomic_store_explicit(&all->tickets[i], ticket, memory_order_release);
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
    const slots *all = table;
    size_t count = 0;
    for (size_t i = first_slot(block), end = i + LIVE_BUCKET; i < end; i++) {
        if (all->blocks[i] == block) {
            tickets[count] = all->tickets[i];
            count += all->blocks[i] == block; /* or the slot has just gone to another */
        }
    }
    return count;
}

bool live_holds(live_ticket ticket)
{
    return ticket != 0 && table->tickets[ticket % SLOTS] == ticket;
}

void live_end(live_ticket ticket)
{
    size_t i = ticket % SLOTS;
    if (ticket != 0 && atomic_compare_exchange_strong(&table->tickets[i], &ticket, 0)) {
        live_filter[live_hash(table->blocks[i])]--;
        atomic_store_explicit(&table->blocks[i], NULL, memory_order_release);
    }
}

uint64_t live_end_all_of(unsigned owner)
{
    uint64_t count = 0;
    for (size_t i = 0; i < SLOTS; i++) {
        live_ticket ticket = table->tickets[i];
        if (ticket != 0 && (table->notes[i] & OWNER_MASK) == owner) {
            live_end(ticket);
            count++;
        }
    }
    return count;
}

/* The note is read before the ticket, and replaced only if it is still the same. */
bool live_note_creep(live_ticket ticket, size_t size, live_creep *out)
{
    _Atomic uint64_t *place = &table->notes[ticket % SLOTS];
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
    _Atomic uint64_t *place = &table->notes[ticket % SLOTS];
    uint64_t note = *place;
    if (!(note & HAS_CREPT) || !live_holds(ticket)) {
        return 0;
    }
    size_t size = note >> SIZE_SHIFT;
    atomic_compare_exchange_strong(place, &note, note & ~(uint64_t)HAS_CREPT);
    return size;
}
