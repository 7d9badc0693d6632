/* heap_profile.h: one recorder's allocations, and which of its sampled blocks are still alive.
 *
 * The allocator's hook pushes each sampled block into the event queue, and the sampler brings it
 * back here with its stack. An event's weight is in bytes, and its handle is a block_handle.
 *
 * Ownership: it owns the handles of its blocks, whose ids are those of the sampler's open window.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    32,768 blocks. Beyond that it keeps a random share with larger weights, so the live
 *            heap gets coarser but its totals stay right.
 */
#pragma once

#include "events/event_queue.h"

typedef struct heap_profile heap_profile;

/* `interval` is the mean number of bytes between samples. NULL when out of memory. */
heap_profile *heap_profile_start(uint64_t interval, event_queue *queue);

/* Frees it, and accepts NULL. False if a thread is stuck in the hook: the queue must then never be
 * freed. */
bool heap_profile_stop(heap_profile *heap);

/* Each EVENT_ALLOCATION must go to one of these two. */
void heap_profile_add(heap_profile *heap, window *win, event block);
void heap_profile_discard(const event *block);

/* Adds the live heap to the open window or a copy of it, and its own fields to the summary. */
void heap_profile_report(heap_profile *heap, window *win, window_summary *summary);

/* Carries the live blocks over to the next window, or to the next part of this one. */
void heap_profile_move(heap_profile *heap, const window *from, window *to);
void heap_profile_end_window(heap_profile *heap);

uint64_t heap_profile_lost(const heap_profile *heap); /* blocks that the live heap lacks, ever */
