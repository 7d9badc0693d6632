/* heap_profile.h: one recorder's allocations, and which of its sampled blocks are still alive.
 *
 * Ownership: it owns the tickets of its blocks, whose ids are those of the sampler's open window.
 * Threads:   one sampler.
 * Fork:      the child abandons its inbox.
 * Limits:    32,768 blocks. Then it keeps a random share that stands for the rest, so the live heap
 *            gets coarser, but its totals stay right.
 */
#pragma once

#include "events/event_queue.h"

typedef struct {
    block_inbox *inbox;
    uint64_t interval;
    uint64_t id;
    buffer blocks;      /* observed_block[], some of which have been freed since */
    double least_bytes; /* that a block must stand for to be kept */
    uint64_t unkept;    /* for want of memory */
    uint64_t lost_before_window;
    window *win; /* during a call */
} heap_account;

bool heap_account_open(heap_account *a, const sampler_config *config, const safe_reader *model);
void heap_account_free(heap_account *a); /* accepts all zeros */

/* Adds the allocations since the last call to `win`. False if some are left for the next. */
bool heap_account_tick(heap_account *a, window *win, bool closing);

/* Adds the live heap to the open window or a copy of it, and its own fields to the summary. */
void heap_account_report(heap_account *a, window *win, window_summary *summary);

/* After a closing tick. */
void heap_account_move(heap_account *a, const window *from, window *to);

uint64_t heap_account_lost(const heap_account *a); /* since the start */
