/* pyroscope_split.h: some columns of some of a window's samples, summed under Pyroscope's labels.
 *
 * The result is a window itself, which holds only the frames that its samples name.
 *
 * Ownership: the caller owns the excerpt; all zeros is safe to close. `source` must outlive it.
 * Threads:   one at a time; no lock inside.
 * Fork:      the child abandons it unread.
 * Limits:    the caller's, by the sample count and excerpt_bytes().
 */
#pragma once

#include "base/addr_map.h"
#include "export/encode/label_names.h"

typedef struct {
    const window *source;
    sample_type_list types; /* all of one group */
    size_t max_labels;
    int64_t delay_ns; /* added to its start */
} excerpt_plan;

typedef struct {
    excerpt_plan plan;
    window *win;
    addr_map frames; /* each from the source's ids to ours */
    addr_map stacks;
    addr_map label_sets;
    size_t repeated_bytes; /* what pprof spells out, and a window does not */
    translated_labels labels;
    frame_id stack[MAX_STACK_DEPTH];
} excerpt;

bool excerpt_open(excerpt *self, excerpt_plan plan); /* false when out of memory */
void excerpt_close(excerpt *self);                   /* it may be opened again */

void excerpt_add(excerpt *self, const sample_row *row); /* skips one that is 0 in its columns */

/* More than the size of its pprof before compression. */
size_t excerpt_bytes(const excerpt *self);
