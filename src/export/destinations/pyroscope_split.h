/* pyroscope_split.h: one part of a window that is split to fit Pyroscope's limits.
 *
 * A part is itself a window. It holds some of the samples and sample types, summed under
 * Pyroscope's labels, and only the frames that those samples use.
 *
 * Ownership: the caller owns the part; all zeros is safe to close. `source` must outlive it.
 * Threads:   one at a time; no lock inside.
 * Fork:      the child abandons it unread.
 * Limits:    the caller enforces them, using the sample count and _bytes().
 */
#pragma once

#include "export/encode/label_names.h"
#include "profile/window_import.h"

typedef struct {
    const window *source;
    sample_type_list types; /* all of one group */
    size_t max_labels;
    int64_t delay_ns; /* added to the source's start time */
    int64_t duration_ns;
    bool has_trace_ids;
} pyroscope_part_plan;

typedef struct {
    pyroscope_part_plan plan;
    window *win;
    window_importer importer;
    addr_map label_sets;   /* from the source's ids to the part's */
    size_t repeated_bytes; /* what pprof repeats, but a window stores only once */
    translated_labels labels;
} pyroscope_part;

/* False when out of memory. A part that is closed may be opened again. */
bool pyroscope_part_open(pyroscope_part *self, pyroscope_part_plan plan);
void pyroscope_part_close(pyroscope_part *self);

/* Skips a row whose values are 0 for all of the part's types. */
void pyroscope_part_add(pyroscope_part *self, const sample_row *row);

/* An upper bound on the size of the part's pprof before compression. */
size_t pyroscope_part_bytes(const pyroscope_part *self);
