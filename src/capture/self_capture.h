/* self_capture.h: the stack and the labels of the calling thread, from inside the allocator.
 *
 * They are those that a tick would give it at this instant, less its state. What a thread with the
 * GIL owns is read in place. All else goes through the kernel, as it does for a sampler.
 *
 * Ownership: it owns the window that its ids belong to.
 * Threads:   one at a time, any; the GIL is not needed, and nothing is allocated through Python.
 * Fork:      the child calls _abandon(), which is async-signal-safe, and nothing else.
 */
#pragma once

#include "sampler/sampler.h"

typedef struct block_observer block_observer;

/* `model` is a reader that has just been opened. NULL when out of memory. */
block_observer *block_observer_new(const sampler_config *config, const safe_reader *model);
void block_observer_free(block_observer *observer); /* accepts NULL */
void block_observer_abandon(block_observer *observer);

/* False if the stack is <unreadable>. */
bool block_observe(block_observer *observer, stack_id *stack, labels_id *labels);

const window *block_observer_window(const block_observer *observer);

/* Starts an empty window, and forgets the code that has not run since the last. False, with nothing
 * changed, when out of memory. */
bool block_observer_renew(block_observer *observer);
