/* checkpoint_timer.h: when the exporter gets its next draft of a window that stays open.
 *
 * Ownership: the caller owns the drafter. Each draft becomes the exporter's.
 * Threads:   the sampler's.
 * Fork:      the child abandons it.
 * Limits:    a draft is not due while another is under way. That counts on one destination.
 */
#pragma once

#include "export/exporter.h"

typedef struct {
    exporter *exporter; /* NULL if no draft is ever due */
    int64_t due_ns;
    uint64_t submitted;
} drafter;

drafter drafter_start(exporter *exp, int64_t now_ns);
bool drafter_is_due(const drafter *d, int64_t now_ns);

/* Due or not. `draft` is NULL if none could be made, and another is then due soon. */
void drafter_submit(drafter *d, window *draft, int64_t now_ns);
