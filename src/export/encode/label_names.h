/* label_names.h: a window's labels and functions under the names that other receivers expect.
 *
 * Ownership: results point into the window, or into the structure that they are written to.
 * Threads:   any thread; no shared state.
 * Fork:      nothing to do.
 * Limits:    only write_qualified_name() allocates.
 */
#pragma once

#include "base/buffer.h"
#include "profile/window_read.h"

enum {
    TRANSLATED_KEY_BYTES = 144
};

typedef enum {
    LABEL_FORMAT_OTLP,
    LABEL_FORMAT_PYROSCOPE,       /* omits numeric and high-cardinality labels */
    LABEL_FORMAT_PYROSCOPE_LOCKS, /* the same, with a lock's name in place of the thread's state */
    LABEL_FORMATS,
} label_format;

typedef struct {
    label labels[MAX_STORED_LABELS]; /* ours first, but no span or trace id; keys are distinct */
    size_t count;
    uint64_t span_id;     /* 0 outside a span */
    uint64_t root_id;     /* of the local root span; 0 if that is not known */
    uint64_t trace_id[2]; /* high half first */
    char keys[MAX_STORED_LABELS][TRANSLATED_KEY_BYTES];
    char root_span_id[17];
} translated_labels;

void translate_labels(const window *win, labels_id id, label_format to, translated_labels *out);

/* Replaces `out` with module.qualname. False when out of memory. */
bool write_qualified_name(const window *win, const stored_frame *frame, buffer *out);
