/* sampler.h: the tick. It fills one window after another, and has no thread or timer of its own.
 *
 * Ownership: it owns the open window, and gives each closed one to the caller.
 * Threads:   one at a time, without need of the GIL. A thread other than its creator first
 *            calls _adopt().
 * Fork:      the child calls _abandon(), which is async-signal-safe, and nothing else.
 * Limits:    those of thread_table.h, task_table.h and the window. What they cut off is counted.
 *            A window that fills up is made in parts, and the caller finishes merging them; see
 *            window_merge.h.
 */
#pragma once

#include "capture/config.h"
#include "os/safe_read.h"
#include "profile/window.h"
#include "sampler/census.h"

typedef struct sampler sampler;

typedef struct {
    capture_config capture;
    bool timeline;
    bool cpu_timers;
    bool is_thorough;       /* a one-off recording, where detail matters more than cost */
    bool has_short_windows; /* of about a second, as for `top` */
    int64_t period_ns;      /* as asked for */
    double budget;          /* a share of one core, or 0 */
    int64_t stall_threshold_ns;
    uint64_t memory_interval; /* in bytes; 0 to leave memory alone */
    bool locks;
    bool exceptions;
    /* Set for a sampler that is made without the GIL, on behalf of another process. It reports no
     * deadlock on stderr. `known` is borrowed for the call, and is NULL if no sampler is running.
     */
    bool is_on_request;
    const census *known;
} sampler_config;

/* Since the start. */
typedef struct {
    uint64_t ticks;
    uint64_t samples;
    uint64_t unreadable;
    uint64_t overflowed;
    int64_t handlers_ns; /* the time of the CPU timers' handlers, on the application's threads */
} sampler_counts;

/* Needs the GIL, unless `is_on_request`. Takes over the open reader, also on failure. NULL when out
 * of memory. */
sampler *sampler_new(const sampler_config *config, safe_reader *reader);
void sampler_free(sampler *s); /* accepts NULL */
void sampler_abandon(sampler *s);
void sampler_adopt(sampler *s);

/* False if the kernel has begun to refuse every way of reading. */
bool sampler_tick(sampler *s, int64_t period_ns);

/* Takes a last tick, and returns the window. `cpu_ns` is our own CPU so far. Unless this is the
 * `last` window, NULL means that there is no memory for another, so this one stays open. */
window *sampler_close_window(sampler *s, int64_t cpu_ns, bool last);

/* A closed copy of the open window, up to the last tick. NULL without a tick, or without memory. */
window *sampler_checkpoint(sampler *s, int64_t cpu_ns);

/* The caller owns it. NULL when out of memory. */
census *sampler_take_census(sampler *s);

/* For a dump, which has a sampler of its own and reads what that finds. */
typedef struct {
    const struct sampler_tables *tables;
    struct lock_holders *holders;
    struct deadlocks *deadlocks;
} sampler_parts;

sampler_parts sampler_lend_parts(sampler *s);

sampler_counts sampler_count(const sampler *s);

/* How long the whole process has been found to be frozen so far; see freeze_watch.h. */
int64_t sampler_frozen_ns(const sampler *s);
