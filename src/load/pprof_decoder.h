/* pprof_decoder.h: decodes any pprof file into flat tables, one chunk at a time.
 *
 * It checks the wire format only. The caller resolves the ids and string indices in the tables,
 * whose records DecodedPprof in _native.pyi describes.
 *
 * A sample can be decoded only once the string index of the timestamp label is known. If a sample
 * comes first, the decoder sets `skipped`, and the caller decodes the file again with that index.
 *
 * Ownership: the decoder owns its buffers. Zero it, set the first group of members, then feed it.
 * Threads:   no lock inside, no GIL needed.
 * Fork:      nothing to do.
 * Limits:    the caller's. Apart from its results, it holds only the field that spans two chunks.
 */
#pragma once

#include "base/intern_table.h"

enum {
    PPROF_MAX_TYPES = 64,
    PPROF_TABLES = 16,                   /* above the highest field number of Profile */
    PPROF_COLUMNS = 3 + PPROF_MAX_TYPES, /* stack, label set, timestamp, and the values */
};

typedef enum {
    PPROF_OK,
    PPROF_TRUNCATED,
    PPROF_LONG_NUMBER,
    PPROF_FIELD_ZERO,
    PPROF_UNKNOWN_WIRE_TYPE,
    PPROF_NOT_A_MESSAGE,
    PPROF_NOT_A_NUMBER,
    PPROF_TOO_MANY_ENTRIES,
    PPROF_TOO_MANY_FRAMES,
    PPROF_NO_MEMORY,
} pprof_status;

typedef struct {
    const char *timestamp_label;
    long long timestamp_key; /* its string index; 0 if the file has none, -1 if unknown */
    uint32_t max_entries;    /* of each: top-level fields, lines, comments, distinct labels */
    uint32_t max_frames;     /* in distinct stacks; under 2^29 */

    pprof_status status;         /* the first failure, after which nothing more is decoded */
    buffer tables[PPROF_TABLES]; /* by field number of Profile */
    buffer lines, columns[PPROF_COLUMNS];
    intern_table strings, stacks, labels, label_sets;
    size_t fewest_values, most_values; /* in one sample */
    bool skipped;

    size_t entry_count, line_count;
    buffer pending, stack, label_set;
} pprof_decoder;

void pprof_decoder_feed(pprof_decoder *decoder, const void *bytes, size_t size);
pprof_status pprof_decoder_finish(pprof_decoder *decoder);
void pprof_decoder_free(pprof_decoder *decoder);
