/* self_capture.h: the stack and the labels of the calling thread, from inside a hook.
 *
 * They are the ones that a tick would give it at this instant, except for its state. Memory that
 * the GIL protects is read in place if the thread holds the GIL. The rest is copied through the
 * kernel, as it is for a tick.
 *
 * Ownership: it owns a private window, which its ids belong to.
 * Threads:   one at a time, any; the GIL is not needed, and nothing is allocated through Python.
 * Fork:      the child calls _abandon(), which is async-signal-safe, and nothing else.
 */
#pragma once

#include "capture/config.h"
#include "os/safe_read.h"
#include "profile/window.h"

typedef struct self_capturer self_capturer;

/* `model` is a reader that has just been opened. NULL when out of memory. */
self_capturer *self_capturer_new(capture_config config, const safe_reader *model);
void self_capturer_free(self_capturer *c); /* accepts NULL */
void self_capturer_abandon(self_capturer *c);

/* False if the stack is <unreadable>. */
bool capture_self(self_capturer *c, stack_id *stack, labels_id *labels);

const window *self_capturer_window(const self_capturer *c);

/* Starts an empty window, and forgets the code that has not run since the last call. False, with
 * nothing changed, when out of memory. */
bool self_capturer_renew(self_capturer *c);
