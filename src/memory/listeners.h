/* listeners.h: passes sampled blocks to each recorder that samples memory.
 *
 * The hooks sample at the shortest interval that anyone asks for. A listener with a longer one
 * gets just as many blocks as it would alone.
 *
 * Ownership: a listener is borrowed from _add() until _remove() has returned true.
 * Threads:   any, with or without the GIL. Only _remove() waits.
 * Fork:      the child calls _forget(), which is async-signal-safe.
 * Limits:    32 listeners.
 */
#pragma once

#include "memory/live_blocks.h"

typedef struct {
    double bytes; /* its weight: the bytes and the blocks that it stands for */
    double blocks;
    bool is_already_held; /* it had a small resize, and the listener keeps its old handle */
    block_handle handle;  /* the listener must remove it; 0 if the table had no room */
} sampled_block;

typedef struct alloc_listener {
    uint64_t interval;
    /* Called inside the allocator, by the thread that allocates. */
    void (*on_block)(struct alloc_listener *self, const sampled_block *block);
    _Atomic uint64_t lost; /* blocks that its live heap lacks */
} alloc_listener;

bool listeners_add(alloc_listener *listener); /* false if there is no room, or no memory */

/* False if a thread is still inside on_block() at the monotonic deadline. */
bool listeners_remove(alloc_listener *listener, int64_t deadline_ns);
void listeners_forget(void);
void listeners_discard_heaps(void);

uint64_t listeners_least_interval(void); /* 0 if there are none */

/* The owners of the `resizes` hold the block already. The more small resizes it has had, the less
 * often they are told of another, with a larger weight to match. */
void listeners_notify(const void *block, size_t size, uint64_t sampled_at_interval,
                      const small_resize *resizes, size_t resize_count);
