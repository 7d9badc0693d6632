/* window_layout.h: the inside of a window, which only src/profile may include. */
#pragma once

#include "profile/label_roles.h"
#include "profile/window_merge.h"
#include "profile/window_read.h"

/* The label `overflow` is a bit of the id, so that a full table needs no room to say that it is
 * full. Its value is `labels` with the first, and otherwise `identity`. */
#define LABELS_CUT (UINT32_C(1) << 31)
#define LABELS_THINNED (UINT32_C(1) << 28)
#define LABELS_LOSSES (LABELS_CUT | LABELS_THINNED)
#define LABELS_FLAGS (LABELS_LOSSES | LABELS_WITHOUT_TASK | LABELS_WITHOUT_SPAN)

/* Interned when a window is made, in this order after the empty string. */
enum {
    STRING_OVERFLOW = 1,
    STRING_LABELS = 2,
    STRING_IDENTITY = 3,
};

/* The start of a label set, which its own labels follow. */
typedef struct {
    labels_id parent;   /* never has LABELS_FLAGS */
    uint32_t inherited; /* how many labels the parents hold */
} set_header;

typedef struct {
    stack_id stack;
    labels_id labels;
    account_id account;
} sum_key;

typedef struct {
    int64_t values[VALUES_PER_SAMPLE];
} sum;

/* Takes the samples of a group that fit in none of its sums, and so needs no memory. */
typedef struct {
    sum total;
    bool is_used;
} remainder_sum;

typedef struct {
    string_id name; /* 0 until it is known */
    bool is_final;  /* its owner has ended */
} owned_endpoint;

typedef struct {
    intern_table strings[STRING_POOLS];
    intern_table frames;              /* stored_frame */
    intern_table stacks;              /* frame_id[] */
    intern_table label_sets;          /* set_header, then stored_label[] */
    intern_table sums[SAMPLE_GROUPS]; /* from sum_key to sum */
    intern_table owners;              /* from a root span or a request to an owned_endpoint */
    intern_table long_requests; /* the ids of those that were still open when they were merged */
} window_tables;

enum {
    WINDOW_TABLES = sizeof(window_tables) / sizeof(intern_table)
};

struct window {
    window_caps caps;
    bool timeline;
    bool omits_endpoints;
    union {
        window_tables tables;
        intern_table all_tables[WINDOW_TABLES];
    };
    buffer rows; /* sample[] */
    remainder_sum remainders[SAMPLE_GROUPS];
    latencies requests;
    string_id endpoint_key; /* these are 0 until they are needed */
    string_id owner_keys[ENDPOINT_OWNERS];
    struct {
        uint64_t id;
        owned_endpoint endpoint;
    } unlisted[ENDPOINT_OWNERS]; /* the last that found `owners` full, for the set that follows */
    window_merge *merge;         /* NULL unless it is merged from parts */
    window_losses losses;
    window_summary summary;
};

enum {
    SHARE_ALL = 16
};

static inline intern_cap share_of(intern_cap cap, uint64_t sixteenths)
{
    return (intern_cap){(uint32_t)(cap.count * sixteenths / SHARE_ALL),
                        (uint32_t)(cap.bytes * sixteenths / SHARE_ALL)};
}

/* Strings that only a refused entry would use are kept out of the window. */
static inline intern_cap strings_cap(const intern_table *users, intern_cap users_cap,
                                     intern_cap cap)
{
    return users->count < users_cap.count ? cap : (intern_cap){0, 0};
}

static inline bool window_add_string(window *win, string_pool pool, text string, intern_cap cap,
                                     string_id *out)
{
    *out = intern_table_add(&win->tables.strings[pool], string.bytes, string.size, cap);
    return *out != INTERN_FULL;
}

/* `count` receives the number of labels that follow the header: the set's own. */
static inline const set_header *window_set_at(const window *win, labels_id id, size_t *count)
{
    size_t size;
    const set_header *set = intern_table_key(&win->tables.label_sets, id & ~LABELS_FLAGS, &size);
    *count = (size - sizeof *set) / sizeof(stored_label);
    return set;
}

/* A set's labels, parents first, as they were added. Returns how many. */
size_t window_stored_labels(const window *win, labels_id id, stored_label out[MAX_STORED_LABELS]);

/* Both find the endpoint of the root span or the request among the labels. The first appends it,
 * and returns their new count. The second gives 0 for none. */
size_t window_add_endpoint_label(const window *win, stored_label *labels, size_t count);
string_id window_endpoint_of_given(const window *win, const label *labels, size_t count);

/* Call before importing the set, as one that has no room for an id takes the name instead. */
void window_import_endpoints(window *to, const window *from, labels_id set);

/* Whether the samples that `part` has of this request are to be merged with all their detail. */
bool window_keeps_request(window *whole, const window *part, uint64_t id, text endpoint);

sample window_sample_at(const window *win, size_t row, sample_group *group);

/* How much of a label set is kept. */
typedef enum {
    DETAIL_ALL,
    DETAIL_NO_IDENTITY,
    DETAIL_GROUPS, /* the thread, the endpoint and the stall */
    DETAIL_THREAD,
} label_detail;

/* At most MAX_STORED_LABELS together. The text of `given` must not lie in the window. */
typedef struct {
    const stored_label *stored;
    size_t stored_count;
    const label *given;
    size_t given_count;
} label_mix;

/* Both give the set with the most detail for which there is room, and leave counting the loss to
 * the caller. */
labels_id window_fit_labels(window *win, const label_mix *mix, label_detail most);
labels_id window_coarser_labels(window *win, labels_id id, label_detail most);
void window_count_lost_labels(window *win, labels_id before, labels_id after);
