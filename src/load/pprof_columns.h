/* pprof_columns.h: reads the samples of any pprof file into columns, as the file streams by.
 *
 * Fields come in any order, but a sample can be read only once it is known how many values it has
 * and which key is the timestamp's. Where those do not come first, the samples are `skipped`, and
 * the caller reads the file again with both set.
 *
 * Ownership: the reader owns its buffers and tables. Zero it, set the first group, then feed it.
 * Threads:   no lock inside, no GIL needed.
 * Fork:      nothing to do.
 * Limits:    the caller's. Beyond its results, it holds one field that has not yet come whole.
 */
#pragma once

#include "base/intern_table.h"

enum {
    PPROF_MAX_TYPES = 64
};

typedef enum {
    PPROF_OK,
    PPROF_CUT,
    PPROF_LONG_NUMBER,
    PPROF_FIELD_ZERO,
    PPROF_UNKNOWN_WIRE_TYPE,
    PPROF_NOT_A_MESSAGE,
    PPROF_NOT_A_NUMBER,
    PPROF_VALUE_COUNT, /* `values_seen` has it */
    PPROF_TOO_MANY_ENTRIES,
    PPROF_TOO_MANY_FRAMES,
    PPROF_NO_MEMORY,
} pprof_status;

typedef struct {
    size_t types;           /* 0 to learn this and the next from the file */
    uint64_t timestamp_key; /* an index of a string, or 0 */
    uint32_t max_entries;   /* of fields in the file, and of labels in distinct sets */
    uint32_t max_frames;    /* in distinct stacks; under 2^29 */

    buffer rest; /* the fields that are not samples */
    bool skipped;

    buffer stack_ids;               /* uint32_t for each sample */
    buffer label_ids;               /* uint32_t */
    buffer ends;                    /* int64_t */
    buffer values[PPROF_MAX_TYPES]; /* int64_t */
    intern_table stacks;            /* uint64_t ids of locations, leaf first */
    intern_table labels;            /* four uint64_t: key, string, number, unit */
    intern_table label_sets;        /* uint32_t ids in `labels` */

    size_t values_seen;
    size_t entries, types_seen, strings_seen;
    bool learnt;
    buffer pending, stack, label_set;
} pprof_columns;

/* After any status but PPROF_OK, the reader may only be freed. */
pprof_status pprof_columns_feed(pprof_columns *reader, const void *bytes, size_t size);
pprof_status pprof_columns_end(const pprof_columns *reader);
void pprof_columns_free(pprof_columns *reader);
