/* checkpoint_timer.h: when the file destination gets its next checkpoint: a copy of the open
 * window.
 *
 * Ownership: the caller owns the timer. Each checkpoint becomes the exporter's.
 * Threads:   the sampler's.
 * Fork:      the child abandons it.
 * Limits:    a checkpoint is not due while a file is being written.
 */
#pragma once

#include "export/exporter.h"

typedef struct {
    exporter *exporter;  /* NULL if no checkpoint is ever due */
    bool is_only_window; /* as under `run`, where the checkpoints are the file that the user sees */
    bool is_forked;
    int64_t started_ns;
    int64_t due_ns;
} checkpoint_timer;

checkpoint_timer checkpoint_timer_start(exporter *exp, bool is_only_window, bool is_forked,
                                        int64_t now_ns);
void checkpoint_timer_restart(checkpoint_timer *timer, int64_t now_ns); /* for a new window */
bool checkpoint_is_due(const checkpoint_timer *timer, int64_t now_ns, int64_t next_tick_ns);

/* Whether or not one is due. `copy` is NULL if none could be made; the next is then due soon. */
void checkpoint_submit(checkpoint_timer *timer, window *copy, int64_t now_ns);
