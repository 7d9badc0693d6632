/* exception_events.h: has threads sample the exceptions that they raise, for one sampler.
 *
 * exception_counts.h chooses which to capture, in rounds of a second or less. What a counter holds
 * at the end of a round goes under its last captured stack, so each window's total is exact.
 * A task, a span or a request gets only the exceptions that were captured in it.
 *
 * Ownership: a sampler owns this. The queue is borrowed.
 * Threads:   any thread that runs Python may call _notify(), which never waits. The calls that take
 *            an exception_events are its sampler's.
 * Fork:      the child calls _forget(), which is async-signal-safe, and abandons the rest.
 * Limits:    32 at once.
 */
#pragma once

#include "events/event_queue.h"

typedef struct exception_events exception_events;

/* `is_thorough` as in sampler_config. NULL if there is no room, or no memory. */
exception_events *exception_events_start(event_queue *queue, bool is_thorough);

/* False if a thread may still be using the queue. Accepts NULL. */
bool exception_events_stop(exception_events *events);
void exception_events_forget(void); /* in a forked child */

void exception_events_add(exception_events *events, window *win, const event *raised);

/* Call as a window, or a checkpoint's copy of it, is closed. */
void exception_events_report(exception_events *events, window *win, window_summary *summary);

/* The rest is for the interpreter's hook. Windows have no column for exceptions while it is off. */
bool exception_events_are_wanted(void);
void exception_events_set_hooked(bool is_hooked);

typedef struct raised_exception {
    uintptr_t type;
    uint64_t path; /* a hash of where the innermost frames are */
    /* Called only for one that is captured. The text must last until _notify() returns. */
    text (*name_type)(struct raised_exception *self);
} raised_exception;

void exception_events_notify(raised_exception *raised);
