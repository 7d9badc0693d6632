/* listeners.h: tells each recorder that samples memory of its share of the sampled blocks.
 *
 * The hooks sample at the shortest interval that anyone asks for. A listener with a longer one
 * hears of just as many blocks as it would alone.
 *
 * Ownership: a listener is borrowed from _add() until _remove() has returned true.
 * Threads:   any, with or without the GIL. Only _remove() waits.
 * Fork:      the child calls _forget(), which is async-signal-safe.
 * Limits:    32 listeners.
 */
#pragma once

#include "memory/live_blocks.h"

typedef struct {
    double bytes; /* that it stands for */
    double blocks;
    bool has_crept;     /* so the listener has its ticket already */
    live_ticket ticket; /* the listener's to end; 0 if the table had no room */
} sampled_block;

typedef struct alloc_listener {
    uint64_t interval;
    /* Called inside the allocator, by the thread that allocates. */
    void (*hear)(struct alloc_listener *self, const sampled_block *block);
    _Atomic uint64_t lost; /* blocks that its live heap lacks */
} alloc_listener;

bool listeners_add(alloc_listener *listener); /* false if there is no room, or no memory */

/* False if a thread is still inside hear() at the monotonic deadline. */
bool listeners_remove(alloc_listener *listener, int64_t deadline_ns);
void listeners_forget(void);
void listeners_discard_heaps(void);

uint64_t listeners_least_interval(void); /* 0 if there are none */

/* The owners of the `creeps` hold the block already. The more often it has crept, the less often
 * they hear of it, with weights to match. */
void listeners_tell(const void *block, size_t size, uint64_t sampled_at_interval,
                    const live_creep *creeps, size_t creep_count);
