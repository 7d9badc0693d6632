#include "base/snapshot.h"

#include "base/private_heap.h"
#include "os/pages.h"

#include <string.h>

enum {
    MAX_RANGES = 8192,
    MAX_BYTES = 4 << 20,
    SMALL_BYTES = 128 << 10,
    FIRST_INDEX_SLOTS = 256,
    WORD = 8,
    CACHE_LINE = 64,
    PREFETCHED_BYTES = 512,
    PAGE = 4096, /* no system has smaller ones */
};

typedef enum {
    RANGE_WANTED,
    RANGE_COPIED,
    RANGE_UNREADABLE,
    RANGE_OUTGROWN, /* a longer range with the same start has taken its place */
} range_state;

typedef struct {
    uintptr_t address;
    uint32_t size;
    uint32_t too_long; /* the least size that has failed at this address, or 0 */
    uint32_t offset;   /* of its copy */
    uint16_t use;      /* its place in `used`, from 1; 0 if unused */
    uint8_t state;
    uint8_t phase;
} range;

struct snapshot {
    safe_reader *reader;
    bool defer;
    bool in_place;
    bool full;
    uint8_t phase;
    size_t misses;
    size_t count;
    size_t fetched;
    size_t used_count;
    size_t bytes_taken;
    size_t index_slots; /* grows with `count`, so that a small snapshot touches little memory */
    uint16_t index[2 * MAX_RANGES];
    uint16_t used[MAX_RANGES];
    range ranges[MAX_RANGES];
    /* Copies from the offset SMALL_BYTES on. Few snapshots need it, so it is mapped only then. */
    uint8_t *large;
    _Alignas(16) uint8_t small[SMALL_BYTES];
};

snapshot *snapshot_new(safe_reader *reader)
{
    snapshot *snap = pages_map_sparse(sizeof *snap);
    if (snap == NULL) {
        return NULL;
    }
    snap->reader = reader;
    snapshot_reset(snap, false);
    return snap;
}

void snapshot_free(snapshot *snap)
{
    if (snap != NULL && snap->large != NULL) {
        pages_unmap(snap->large, MAX_BYTES);
    }
    if (snap != NULL) {
        pages_unmap(snap, sizeof *snap);
    }
}

safe_reader *snapshot_reader(const snapshot *snap)
{
    return snap->reader;
}

void snapshot_reset(snapshot *snap, bool defer)
{
    snap->defer = defer;
    snap->full = snap->in_place = false;
    snap->phase = 0;
    snap->misses = snap->count = snap->fetched = snap->used_count = snap->bytes_taken = 0;
    snap->index_slots = FIRST_INDEX_SLOTS;
    memset(snap->index, 0, FIRST_INDEX_SLOTS * sizeof snap->index[0]);
}

void snapshot_read_in_place(snapshot *snap)
{
    if (!snap->in_place) {
        snapshot_reset(snap, false);
        snap->in_place = true;
    }
}

static bool is_plausible(uintptr_t address)
{
    return address >= PAGE && address % WORD == 0 && address >> 56 == 0;
}

/* Holds the number of the range that starts at `address`, from 1, or else 0. */
static uint16_t *index_slot(snapshot *snap, uintptr_t address)
{
    for (size_t i = (address * 0x9E3779B97F4A7C15ULL) >> 40;; i++) {
        uint16_t *slot = &snap->index[i & (snap->index_slots - 1)];
        if (*slot == 0 || snap->ranges[*slot - 1].address == address) {
            return slot;
        }
    }
}

static void grow_index(snapshot *snap)
{
    snap->index_slots *= 2;
    memset(snap->index, 0, snap->index_slots * sizeof snap->index[0]);
    for (size_t i = 0; i < snap->count; i++) {
        *index_slot(snap, snap->ranges[i].address) = (uint16_t)(i + 1);
    }
}

/* Moves `bytes_taken` to where `extent` more bytes fit in one piece. */
static bool make_room(snapshot *snap, size_t extent)
{
    if (snap->bytes_taken + extent <= SMALL_BYTES) {
        return true;
    }
    size_t offset = snap->bytes_taken > SMALL_BYTES ? snap->bytes_taken : SMALL_BYTES;
    if (offset + extent > SMALL_BYTES + MAX_BYTES) {
        return false;
    }
    snap->large = snap->large != NULL ? snap->large : pages_map_sparse(MAX_BYTES);
    if (snap->large == NULL) {
        snap->reader->failures++; /* it may pass, so what is missing must decide nothing */
        return false;
    }
    snap->bytes_taken = offset;
    return true;
}

static bool is_small(const range *r)
{
    return r->offset < SMALL_BYTES;
}

static uint8_t *copy_of(snapshot *snap, const range *r)
{
    return is_small(r) ? snap->small + r->offset : snap->large + (r->offset - SMALL_BYTES);
}

static range *find_or_add(snapshot *snap, uintptr_t address, size_t size, size_t ahead)
{
    if (!is_plausible(address) || size > MAX_BYTES) {
        return NULL;
    }
    uint16_t *slot = index_slot(snap, address);
    range *old = *slot != 0 ? &snap->ranges[*slot - 1] : NULL;
    /* A long range may have failed where a shorter one would not. */
    if (old != NULL && old->size >= size &&
        (old->state != RANGE_UNREADABLE ||
         (address + old->size - 1) / PAGE <= (address + size - 1) / PAGE)) {
        return old;
    }
    size_t to_page_end = ((address + size + PAGE - 1) / PAGE * PAGE) - address;
    size_t extent = ahead < to_page_end ? ahead : to_page_end;
    extent = ((extent > size ? extent : size) + WORD - 1) / WORD * WORD;
    /* Otherwise a reader that asks for a short range and then a long one is deferred for ever. */
    uint32_t too_long = old == NULL                      ? 0
                        : old->state == RANGE_UNREADABLE ? old->size
                                                         : old->too_long;
    if (too_long != 0 && extent >= too_long) {
        return NULL;
    }
    if (snap->count == MAX_RANGES || !make_room(snap, extent)) {
        snap->full = true;
        return NULL;
    }
    range *added = &snap->ranges[snap->count++];
    *added = (range){
        .address = address,
        .size = (uint32_t)extent,
        .too_long = too_long,
        .offset = (uint32_t)snap->bytes_taken,
        .state = RANGE_WANTED,
        .phase = snap->phase,
    };
    snap->bytes_taken += extent;
    *slot = (uint16_t)snap->count;
    if (old != NULL) {
        old->state = RANGE_OUTGROWN;
        if (old->use != 0) {
            added->use = old->use;
            added->phase = old->phase;
            snap->used[old->use - 1] = (uint16_t)(snap->count - 1);
        }
    }
    if (2 * snap->count > snap->index_slots) {
        grow_index(snap);
    }
    return added;
}

static void mark_next(snapshot *snap, range_state state)
{
    range *next = &snap->ranges[snap->fetched++];
    if (next->state == RANGE_WANTED) {
        next->state = (uint8_t)state;
    }
}

void snapshot_fetch(snapshot *snap)
{
    struct iovec pieces[SAFE_READ_MAX_PIECES];
    size_t most = SAFE_READ_MAX_PIECES;
    uint64_t failures = snapshot_failures(snap);
    while (snap->fetched < snap->count) {
        const range *first = &snap->ranges[snap->fetched];
        size_t count = snap->count - snap->fetched < most ? snap->count - snap->fetched : most;
        while (is_small(first) != is_small(&first[count - 1])) {
            count--;
        }
        for (size_t i = 0; i < count; i++) {
            pieces[i] = (struct iovec){(void *)first[i].address, first[i].size};
        }
        size_t copied = safe_read(snap->reader, pieces, count, copy_of(snap, first));
        for (size_t i = 0; i < copied; i++) {
            mark_next(snap, RANGE_COPIED);
        }
        if (snapshot_failures(snap) != failures) {
            break;
        }
        /* With nothing copied, any of the pieces may be at fault: the first gets a call alone. */
        bool unclear = copied == 0 && count > 1;
        most = unclear ? 1 : SAFE_READ_MAX_PIECES;
        if (copied < count && !unclear) {
            mark_next(snap, RANGE_UNREADABLE);
        }
    }
    while (snap->fetched < snap->count) { /* after a failure, which would only be repeated */
        mark_next(snap, RANGE_UNREADABLE);
    }
}

/* The kernel would wait for each range's misses of the TLB and the cache in turn. A prefetch cannot
 * fault. */
static void prefetch(uintptr_t address, size_t size)
{
    for (size_t at = 0; at < size && at < PREFETCHED_BYTES; at += CACHE_LINE) {
        __builtin_prefetch((const void *)(address + at));
    }
}

void snapshot_want(snapshot *snap, uintptr_t address, size_t size)
{
    find_or_add(snap, address, WORD, size);
}

void snapshot_want_exactly(snapshot *snap, uintptr_t address, size_t size)
{
    find_or_add(snap, address, size, 0);
    prefetch(address, size);
}

const void *snapshot_get(snapshot *snap, uintptr_t address, size_t size, size_t ahead)
{
    if (snap->in_place) {
        return is_plausible(address) ? (const void *)address : NULL;
    }
    range *found = find_or_add(snap, address, size > 0 ? size : WORD, ahead);
    if (found == NULL) {
        return NULL;
    }
    if (found->state == RANGE_WANTED) {
        snap->misses++;
        if (snap->defer) {
            prefetch(address, found->size);
            return NULL;
        }
        snapshot_fetch(snap);
    }
    if (found->state != RANGE_COPIED) {
        return NULL;
    }
    if (found->use == 0) {
        snap->used[snap->used_count++] = (uint16_t)(found - snap->ranges);
        found->use = (uint16_t)snap->used_count;
        found->phase = snap->phase;
    }
    return copy_of(snap, found);
}

size_t snapshot_position_of(const snapshot *snap, const void *copy)
{
    size_t in_small = (uintptr_t)copy - (uintptr_t)snap->small;
    return in_small < SMALL_BYTES ? in_small
                                  : SMALL_BYTES + ((uintptr_t)copy - (uintptr_t)snap->large);
}

uintptr_t snapshot_word(snapshot *snap, uintptr_t address, size_t offset)
{
    uintptr_t word = 0;
    const uint8_t *copy = snapshot_get(snap, address, offset + sizeof word, 0);
    if (copy != NULL) {
        memcpy(&word, copy + offset, sizeof word);
    }
    return word;
}

size_t snapshot_deferrals(const snapshot *snap)
{
    return snap->defer ? snap->misses : 0;
}

size_t snapshot_late_reads(const snapshot *snap)
{
    return snap->defer ? 0 : snap->misses;
}

bool snapshot_is_full(const snapshot *snap)
{
    return snap->full;
}

uint64_t snapshot_failures(const snapshot *snap)
{
    return snap->reader->failures;
}

void snapshot_enter_phase(snapshot *snap, unsigned phase)
{
    snap->phase = (uint8_t)phase;
}

static void plan_range(read_plan *plan, const range *r, unsigned phase)
{
    if (r->phase == phase) {
        plan->ranges[plan->count++] = (planned_range){r->address, r->size, r->phase};
    }
}

void snapshot_save_plan(const snapshot *snap, read_plan *plan, size_t unused)
{
    size_t spare = unused * SNAPSHOT_PHASES;
    plan->count = 0;
    if (snap->used_count + spare > plan->capacity) {
        planned_range *larger =
            private_realloc(plan->ranges, (snap->used_count + spare) * sizeof *larger);
        if (larger == NULL) {
            return;
        }
        plan->ranges = larger;
        plan->capacity = snap->used_count + spare;
    }
    for (unsigned phase = 0; phase < SNAPSHOT_PHASES; phase++) {
        for (size_t i = 0; i < snap->used_count; i++) {
            plan_range(plan, &snap->ranges[snap->used[i]], phase);
        }
        size_t most = plan->count + unused;
        for (size_t i = 0; i < snap->count && plan->count < most; i++) {
            if (snap->ranges[i].use == 0 && snap->ranges[i].state == RANGE_COPIED) {
                plan_range(plan, &snap->ranges[i], phase);
            }
        }
    }
}

void snapshot_replay(snapshot *snap, const read_plan *plan)
{
    snapshot_reset(snap, false);
    for (size_t i = 0; i < plan->count; i++) {
        snap->phase = plan->ranges[i].phase;
        find_or_add(snap, plan->ranges[i].address, plan->ranges[i].size, 0);
    }
    snap->phase = 0;
    snapshot_fetch(snap);
}

void read_plan_free(read_plan *plan)
{
    private_free(plan->ranges);
    *plan = (read_plan){0};
}
