/* snapshot.h: copies of scattered memory, fetched together.
 *
 * A system call costs as much as copying thirty small objects, and memory that is copied in one
 * call is seen almost at one instant. So readers are written as if each _get() were free, and their
 * caller batches them in one of two ways: it replays the plan of what the same reader used last
 * time, or it defers the misses of many readers, fetches those, and runs the readers again.
 *
 * Ownership: copies belong to the snapshot and last until the next _reset() or _replay().
 * Threads:   one at a time.
 * Fork:      the child abandons it.
 * Limits:    8,192 ranges and a little over 4 MiB, which is reserved only once 128 KiB is too
 * little. Beyond that, and at an address that is not a multiple of 8, memory counts as unreadable.
 */
#pragma once

#include "os/safe_read.h"

typedef struct snapshot snapshot;

enum {
    SNAPSHOT_PHASES = 5
};

typedef struct {
    uintptr_t address;
    uint32_t size;
    uint8_t phase;
} planned_range;

/* All zeros is an empty plan. */
typedef struct {
    planned_range *ranges;
    size_t count;
    size_t capacity;
} read_plan;

snapshot *snapshot_new(safe_reader *reader); /* NULL when out of memory */
void snapshot_free(snapshot *snap);          /* accepts NULL */
safe_reader *snapshot_reader(const snapshot *snap);

/* Forgets every copy. With `defer`, a miss is queued for _fetch() instead of being read at once. */
void snapshot_reset(snapshot *snap, bool defer);

/* Like _reset(), but until the next one _get() copies nothing and returns the address itself. Only
 * for readers that follow owned references, from an object that nobody can change meanwhile. */
void snapshot_read_in_place(snapshot *snap);

/* A copy of `size` bytes at `address`, or NULL if they are unreadable or deferred. A miss also
 * takes what follows, up to `ahead` bytes in all, as far as the page goes. Ranges are found by
 * their start, so ask for a whole object rather than for one field. */
const void *snapshot_get(snapshot *snap, uintptr_t address, size_t size, size_t ahead);

/* Larger for a copy that was made later. */
size_t snapshot_position_of(const snapshot *snap, const void *copy);

/* The pointer `offset` bytes into the object at `address`; 0 if there is no copy of it. */
uintptr_t snapshot_word(snapshot *snap, uintptr_t address, size_t offset);

/* The first stops at the end of the page. */
void snapshot_want(snapshot *snap, uintptr_t address, size_t size);
void snapshot_want_exactly(snapshot *snap, uintptr_t address, size_t size);
void snapshot_fetch(snapshot *snap);

/* How many _get() calls have been deferred. If it rises during a read, discard the result. */
size_t snapshot_deferrals(const snapshot *snap);

/* How many were read on their own, and so later than the rest. */
size_t snapshot_late_reads(const snapshot *snap);
bool snapshot_is_full(const snapshot *snap);

/* Rises when a read fails for a reason that says nothing about its address, in any snapshot of the
 * same reader. Take it before the reset. If it has risen since, whatever seemed absent may be
 * there, so keep nothing and read again later. */
uint64_t snapshot_failures(const snapshot *snap);

/* A plan copies the ranges of one phase before those of the next. A reset enters phase 0. */
void snapshot_enter_phase(snapshot *snap, unsigned phase);

/* Saves the ranges that were used, in order of first use. Up to `unused` others of each phase are
 * saved too, for a thread or a task that goes back and forth between states. */
void snapshot_save_plan(const snapshot *snap, read_plan *plan, size_t unused);
void snapshot_replay(snapshot *snap, const read_plan *plan);
void read_plan_free(read_plan *plan);
