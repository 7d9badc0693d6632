/* fork_rules.h: what CPython does, and leaves undone, around a fork. With the GIL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether threads started by an after_in_parent hook draw the "multi-threaded fork" warning. */
bool fork_counts_threads_after_hooks(void);

/* Whether pending calls work in the child of a thread other than the main one. From 3.13 they may
 * be announced to the old main thread's state, which the fork has freed. */
bool fork_hands_over_pending_calls(void);

/* Whether this thread's innermost frame was called, at some remove, by the one at `frame`. */
bool fork_is_beneath(uintptr_t frame);

/* A fork from C leaves the parent's thread id in the thread state, and with it no CPU clock. */
void fork_renew_thread_id(void);
