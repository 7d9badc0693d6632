/* window.h: the samples of one upload interval, with their frames, stacks and labels interned.
 *
 * Ownership: everything passed in is copied. Ids die with the window.
 * Threads:   no lock inside. The sampler thread fills a window, then hands it over for good.
 * Fork:      the child abandons it unread, as an insert may be half done.
 * Limits:    each table has its own cap, so that one kind of variety cannot crowd out another.
 *            No call fails: at a cap, or out of memory, detail is lost and counted, but
 *            totals stay right.
 */
#pragma once

#include "base/intern_table.h"
#include "base/text.h"
#include "profile/latencies.h"
#include "profile/sample_types.h"

#include <stdint.h>

typedef struct window window;
typedef uint32_t frame_id;
typedef uint32_t stack_id;
typedef uint32_t labels_id;
typedef uint32_t account_id; /* means something only to the sampler */

enum {
    FRAME_OVERFLOW = 0, /* the marker frame <overflow> */
    STACK_OVERFLOW = 0, /* that frame alone */
    LABELS_NONE = 0,
    ACCOUNT_NONE = 0,
    MAX_LABELS = 64,        /* on one sample, those of its parent sets included */
    MAX_STACK_DEPTH = 8192, /* a deeper stack becomes STACK_OVERFLOW */
};

/* Bits that may be added to a labels_id, for a sample that is an estimate. They leave out the id
 * and name of its task and of its origin, or the ids of its span, trace and request. The endpoint
 * stays. */
#define LABELS_WITHOUT_TASK (UINT32_C(1) << 30)
#define LABELS_WITHOUT_SPAN (UINT32_C(1) << 29)

/* All text is valid UTF-8 with no NUL in it. */
typedef struct {
    text name;
    text module; /* empty for a marker */
    text file;
    int32_t first_line;
    int32_t line;
    int32_t column;
    uint32_t omitted; /* N for the marker <N frames omitted>, else 0 */
} frame_info;

typedef struct {
    text key;
    text string; /* empty for a numeric label; see also trace_id.h */
    int64_t number;
} label;

typedef struct {
    stack_id stack;
    labels_id labels;
    int64_t values[VALUES_PER_SAMPLE]; /* of the types of one group */
    int64_t end_unix_ns;               /* 0 for a sample with no place on the timeline */
    account_id account; /* if set, its CPU time is a weight that is yet to be scaled */
} sample;

/* What the sampler knows of a window once it is over. */
typedef struct {
    int64_t start_unix_ns;
    int64_t duration_ns;
    /* The mean interval between samples, in nanoseconds or bytes. 0 for a group that is off. */
    int64_t periods[SAMPLE_GROUPS];
    uint64_t ticks;
    uint64_t unreadable;
    int64_t sampler_cpu_ns;
    int32_t pid;
    uint32_t process_token; /* tells apart processes that have one pid */
    uint64_t runtime_id[2]; /* a tracer's name for this process, high half first; zeros if none */

    /* Both 0 unless memory was sampled. */
    uint64_t heap_id;     /* shared by the windows that are snapshots of one live heap */
    uint64_t lost_blocks; /* sampled, but left out of the live heap for want of room */
} window_summary;

typedef struct {
    uint64_t stacks;     /* frames and stacks that became <overflow> */
    uint64_t labels;     /* samples and label sets that lost more than an identity */
    uint64_t identities; /* those that lost their task or span */
    uint64_t timestamps; /* samples that were summed, and so lost their place on the timeline */
} window_losses;

typedef struct {
    intern_cap names; /* of functions, modules and files */
    intern_cap frames;
    intern_cap stacks;
    intern_cap label_strings;
    intern_cap label_sets;
    uint32_t timeline_rows;
    uint32_t summed_rows;
} window_caps;

/* Those of window_new(): under 60 MiB when every table is full, indexes included. */
extern const window_caps WINDOW_DEFAULT_CAPS;

/* NULL when out of memory, or if the caps leave no room for the markers. */
window *window_new(bool timeline);
window *window_new_capped(bool timeline, const window_caps *caps);
window *window_copy(const window *win); /* the original's ids are valid in it */
void window_free(window *win);          /* accepts NULL */

frame_id window_frame(window *win, const frame_info *frame);
frame_id window_omitted_frames(window *win, size_t count); /* the marker <N frames omitted> */
stack_id window_stack(window *win, const frame_id *leaf_first, size_t depth);
stack_id marker_stack(window *win, text marker); /* that frame alone */

/* The set that holds the labels of `parent` and these, whose keys are new to it. Ids are not
 * consecutive. At the cap it loses its task and span, and gets the label overflow=identity. Next it
 * keeps only its thread, endpoint and stall, and then only its thread, with overflow=labels. Sets
 * made on LABELS_NONE are taken to be a thread's, so they have the last of the room. */
labels_id window_labels(window *win, labels_id parent, const label *labels, size_t count);

/* Only samples of time go on the timeline. Without a timeline, past its cap, and in the other
 * groups, samples with the same stack and labels are summed. When a group has too many sums, a
 * sample loses labels in that same order, but its stack goes before its endpoint and stall. */
void window_add(window *win, sample_group group, const sample *s);

/* Calls `visit` for each sample of time that has an account. It may change the values. */
typedef void account_visitor(void *context, account_id account, int64_t *values);
void window_visit_accounts(window *win, account_visitor *visit, void *context);

/* Whose id a label holds. If a sample has both, the first gives its endpoint. */
typedef enum {
    OWNER_ROOT_SPAN,
    OWNER_REQUEST,
    ENDPOINT_OWNERS,
} endpoint_owner;

/* An endpoint is often known only late in its request, so it is kept apart from the label sets:
 * every sample with the label `local root span id` or `request id` gets the last name given for
 * that id as its `trace endpoint`. Call _name() before adding such a set, with an empty name if
 * there is none yet. _finish() gives the last name, and costs no room if the window has no such
 * set. */
void window_name_endpoint(window *win, endpoint_owner kind, uint64_t id, text name);
void window_finish_endpoint(window *win, endpoint_owner kind, uint64_t id, text name);
void window_count_request(window *win, text endpoint, measured_request request);
void window_omit_endpoints(window *win); /* from then on, it keeps no name and no count */

void window_close(window *win, const window_summary *summary);
window_losses window_lost(const window *win);
uint64_t window_lost_in_all(const window *win); /* accepts NULL */
