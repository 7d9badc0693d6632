/* self_capture.h: the stack and the labels of the calling thread, from a hook or a signal handler.
 *
 * They are the ones that a tick would give it at this instant. In a hook, memory that the GIL
 * protects is read in place if the thread holds the GIL. A signal can come half way through any
 * change, so a handler copies everything through the kernel, as a tick does.
 *
 * Ownership: it owns a private window, which its ids belong to.
 * Threads:   one at a time, any; the GIL is not needed, and nothing is allocated through Python.
 * Fork:      the child calls _abandon(), which is async-signal-safe, and nothing else.
 */
#pragma once

#include "capture/config.h"
#include "context/running_jobs.h"
#include "os/safe_read.h"
#include "profile/window.h"

typedef struct self_capturer self_capturer;

/* `model` is a reader that has just been opened. NULL when out of memory. */
self_capturer *self_capturer_new(capture_config config, const safe_reader *model);
void self_capturer_free(self_capturer *c); /* accepts NULL */
void self_capturer_abandon(self_capturer *c);

/* False if the stack is <unreadable>. */
bool capture_self(self_capturer *c, stack_id *stack, labels_id *labels);

typedef struct {
    uintptr_t thread; /* the caller sets these three: its state, that state's id, and its own */
    uint64_t thread_id;
    int32_t tid;
    bool has_failed; /* a read was refused */
    bool runs_python;
    uint64_t context_switches;
    int64_t at_ns; /* monotonic */
    job_group job;
} interruption;

/* For a signal handler, on a thread with the model's seccomp filters; async-signal-safe. The labels
 * lack those of the thread. False if the stack is <unreadable>. */
bool capture_interrupted(self_capturer *c, interruption *at, stack_id *stack, labels_id *labels);

labels_id self_capturer_add_label(self_capturer *c, labels_id labels, const label *extra);

const window *self_capturer_window(const self_capturer *c);

/* Starts an empty window, and forgets the code that has not run since the last call. False, with
 * nothing changed, when out of memory. */
bool self_capturer_renew(self_capturer *c);
