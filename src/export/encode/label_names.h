/* label_names.h: a window's types, samples and labels under the names that other receivers expect.
 *
 * Ownership: results point into the window, or into the structure that they are written to.
 * Threads:   any thread; no shared state.
 * Fork:      nothing to do.
 * Limits:    only write_qualified_name() allocates.
 */
#pragma once

#include "base/buffer.h"
#include "profile/window_read.h"

/* The columns of a window: each value_kind, and then each memory_kind if memory was sampled. */
enum {
    MAX_COLUMNS = VALUE_KINDS + MEMORY_KINDS,
    TRANSLATED_KEY_BYTES = 144,
};

size_t column_count(const window *win);
int64_t period_of_column(const window *win, size_t column);

typedef struct {
    const char *name;
    const char *unit;
    const char *period_name;
    const char *period_unit;
} sample_type;

/* By column, for a profile that stands alone. Pyroscope refuses a name with a hyphen in it. */
extern const sample_type STANDALONE_TYPES[MAX_COLUMNS];

/* The samples of time and then those of memory. */
typedef struct {
    stack_id stack;
    labels_id labels;
    int64_t values[MAX_COLUMNS];
    int64_t end_unix_ns; /* 0 off the timeline */
} sample_row;

size_t sample_row_count(const window *win);
sample_row sample_row_at(const window *win, size_t index);

typedef enum {
    DIALECT_OTLP,
    DIALECT_PYROSCOPE, /* has no numbers, and nothing that differs from task to task */
    DIALECTS,
} dialect;

typedef struct {
    label labels[MAX_STORED_LABELS]; /* with distinct keys; the span and the trace are not here */
    size_t count;
    uint64_t span_id;     /* 0 outside a span */
    uint64_t trace_id[2]; /* high half first */
    char keys[MAX_STORED_LABELS][TRANSLATED_KEY_BYTES];
    char root_span_id[17];
} translated_labels;

void translate_labels(const window *win, labels_id id, dialect to, translated_labels *out);

/* Replaces `out` with module.qualname. False when out of memory. */
bool write_qualified_name(const window *win, const stored_frame *frame, buffer *out);
