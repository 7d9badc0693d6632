/* event_queue.h: carries sampled blocks from the threads that allocate them to one sampler.
 *
 * A thread takes whichever lane is free, looks at itself with that lane's observer, and leaves the
 * block there. The sampler empties the lanes at each tick, so nobody waits for it.
 *
 * Ownership: the inbox owns the tickets of the blocks that it holds.
 * Threads:   these calls are one sampler's.
 * Fork:      the child calls _abandon(), which is async-signal-safe, and nothing else.
 * Limits:    64 lanes, made as needed, of 65,536 blocks each. A block that finds no room, or whose
 *            thread has less than 32 KiB of stack left, is charged to <overflow>, and left out of
 *            the live heap.
 */
#pragma once

#include "memory/listeners.h"
#include "sampler/sampler.h"

typedef struct block_inbox block_inbox;

typedef struct {
    stack_id stack;
    labels_id labels;
    sampled_block sampled;
} observed_block;

/* Starts to listen. NULL when out of memory. */
block_inbox *block_inbox_new(const sampler_config *config, const safe_reader *model);
void block_inbox_free(block_inbox *inbox); /* accepts NULL */
void block_inbox_abandon(block_inbox *inbox);

typedef void block_taker(void *context, observed_block block);

/* Hands over the blocks with their ids in `win`, and their tickets. False if a lane was in use, and
 * is left for the next call. With `closing` it waits for that lane, and `win` is not used again. */
bool block_inbox_empty(block_inbox *inbox, window *win, bool closing, block_taker *take,
                       void *context);

/* Since the start. */
uint64_t block_inbox_unreadable(const block_inbox *inbox);
uint64_t block_inbox_lost(const block_inbox *inbox); /* to the live heap, here or in its table */
