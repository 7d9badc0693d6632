/* checkpoint_timer.h: when the exporter gets its next checkpoint: a copy of a
 * window that stays open.
 *
 * Ownership: the caller owns the timer. Each checkpoint becomes the exporter's.
 * Threads:   the sampler's.
 * Fork:      the child abandons it.
 * Limits:    a checkpoint is not due while another is being written. The test for that assumes
 *            one destination.
 */
#pragma once

#include "export/exporter.h"

typedef struct {
    exporter *exporter; /* NULL if no checkpoint is ever due */
    int64_t due_ns;
    uint64_t submitted;
} checkpoint_timer;

checkpoint_timer checkpoint_timer_start(exporter *exp, int64_t now_ns);
bool checkpoint_is_due(const checkpoint_timer *timer, int64_t now_ns);

/* Whether or not one is due. `copy` is NULL if none could be made; the next is then due soon. */
void checkpoint_submit(checkpoint_timer *timer, window *copy, int64_t now_ns);
