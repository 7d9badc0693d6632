/* window_layout.h: the inside of a window, which only src/profile may include. */
#pragma once

#include "profile/window_read.h"

/* overflow=labels is a bit of the id, so that a full table needs no room to say that it is full. */
#define LABELS_CUT (UINT32_C(1) << 31)
#define LABELS_FLAGS (LABELS_CUT | LABELS_WITHOUT_TASK | LABELS_WITHOUT_SPAN)

/* Interned when a window is made, in this order after the empty string. */
enum {
    STRING_OVERFLOW = 1,
    STRING_LABELS = 2,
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
    intern_table strings[STRING_POOLS];
    intern_table frames;              /* stored_frame */
    intern_table stacks;              /* frame_id[] */
    intern_table label_sets;          /* set_header, then stored_label[] */
    intern_table sums[SAMPLE_GROUPS]; /* from sum_key to sum */
    intern_table roots;               /* from a root span's id to its endpoint's string_id */
    intern_table endpoints;           /* from a name to a uint64_t count of requests */
} window_tables;

enum {
    WINDOW_TABLES = sizeof(window_tables) / sizeof(intern_table)
};

struct window {
    window_caps caps;
    bool timeline;
    union {
        window_tables tables;
        intern_table all_tables[WINDOW_TABLES];
    };
    buffer rows; /* sample[] */
    remainder_sum remainders[SAMPLE_GROUPS];
    string_id root_key; /* both 0 until an endpoint is named */
    string_id endpoint_key;
    window_losses losses;
    window_summary summary;
};

/* `count` receives the number of labels that follow the header: the set's own. */
static inline const set_header *window_set_at(const window *win, labels_id id, size_t *count)
{
    size_t size;
    const set_header *set = intern_table_key(&win->tables.label_sets, id & ~LABELS_FLAGS, &size);
    *count = (size - sizeof *set) / sizeof(stored_label);
    return set;
}

string_id window_endpoint_of(const window *win, uint64_t root_span_id); /* 0 if it has none */
