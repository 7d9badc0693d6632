/* window_read.h: what an encoder sees of a closed window.
 *
 * Ownership: results point into the window, and die with it.
 * Threads:   any number may read, once nobody adds.
 * Fork:      nothing to do.
 * Limits:    no call allocates. An id or index must be one that the window gave out.
 */
#pragma once

#include "profile/window.h"

/* The strings of frames and those of labels are numbered apart. In both, 0 is the empty string. */
typedef enum {
    STRINGS_OF_FRAMES,
    STRINGS_OF_LABELS,
    STRING_POOLS,
} string_pool;

typedef uint32_t string_id;

typedef struct {
    string_id name;
    string_id module;
    string_id file;
    int32_t first_line;
    int32_t line;
    int32_t column;
    uint32_t omitted;
} stored_frame;

typedef struct {
    string_id key;
    string_id string; /* 0 for a numeric label */
    int64_t number;
} stored_label;

enum {
    MAX_STORED_LABELS = MAX_LABELS + 2, /* with the endpoint and `overflow` */
    OMITTED_NAME_BYTES = sizeof "<18446744073709551615 frames omitted>",
};

const window_summary *window_summary_of(const window *win);
size_t window_bytes(const window *win);
sample_type_list window_types(const window *win); /* those of time, and of each group that is on */

uint32_t window_string_count(const window *win, string_pool pool);
text window_string_at(const window *win, string_pool pool, string_id id);

uint32_t window_frame_count(const window *win);
const stored_frame *window_frame_at(const window *win, frame_id id);
text omitted_frames_name(size_t count, char out[OMITTED_NAME_BYTES]);

uint32_t window_stack_count(const window *win);
const frame_id *window_stack_at(const window *win, stack_id id, size_t *depth); /* leaf first */

/* Writes the whole set, parents first, and returns its size. */
size_t window_labels_at(const window *win, labels_id id, stored_label out[MAX_STORED_LABELS]);

/* A frame and a label as they were given, with text in place of ids. */
frame_info window_frame_info(const window *win, frame_id id);
label window_label_info(const window *win, stored_label stored);

/* A sample as a row of the profile, with a column for every type. */
typedef struct {
    stack_id stack;
    labels_id labels;
    int64_t values[SAMPLE_TYPE_COUNT];
    int64_t end_unix_ns; /* 0 for a sum */
} sample_row;

/* First the timeline, in the order of arrival, and then the sums of each group. */
size_t window_row_count(const window *win);
size_t window_time_row_count(const window *win); /* without the other groups' sums */
sample_row window_row_at(const window *win, size_t index);

const latencies *window_requests(const window *win); /* those that ended in it */
