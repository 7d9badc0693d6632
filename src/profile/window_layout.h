/* window_layout.h: the inside of a window, which only this room may include. */
#pragma once

#include "profile/window_read.h"

/* overflow=labels is a bit of the id, so that a full table needs no room to say that it is full. */
#define LABELS_CUT (UINT32_C(1) << 31)

/* Interned when a window is made, in this order after the empty string. */
enum {
    STRING_OVERFLOW = 1,
    STRING_LABELS = 2,
};

/* The start of a label set, which its own labels follow. */
typedef struct {
    labels_id parent;   /* never has LABELS_CUT */
    uint32_t inherited; /* how many labels the parents hold */
} set_header;

typedef struct {
    stack_id stack;
    labels_id labels;
} sum_key;

typedef struct {
    int64_t values[VALUES_PER_SAMPLE];
} sum;

typedef struct {
    intern_table keys; /* sum_key */
    buffer sums;       /* sum[], one for each key */
    sum remainder;     /* takes what fits nowhere else, and so needs no memory */
    bool has_remainder;
} sum_table;

struct window {
    window_caps caps;
    bool timeline;
    intern_table strings[STRING_POOLS];
    intern_table frames;     /* stored_frame */
    intern_table stacks;     /* frame_id[] */
    intern_table label_sets; /* set_header, then stored_label[] */
    buffer rows;             /* sample[] */
    sum_table sums[SAMPLE_GROUPS];
    intern_table roots;     /* span ids */
    buffer root_endpoints;  /* string_id[], one for each root */
    intern_table endpoints; /* names */
    buffer requests;        /* uint64_t[], one for each endpoint */
    string_id root_key;     /* both 0 until an endpoint is named */
    string_id endpoint_key;
    window_losses losses;
    window_summary summary;
};

/* `count` receives the number of labels that follow the header: the set's own. */
static inline const set_header *window_set_at(const window *win, labels_id id, size_t *count)
{
    size_t size;
    const set_header *set = intern_table_key(&win->label_sets, id & ~LABELS_CUT, &size);
    *count = (size - sizeof *set) / sizeof(stored_label);
    return set;
}

string_id window_endpoint_of(const window *win, uint64_t root_span_id); /* 0 if it has none */
