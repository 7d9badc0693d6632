/* labelled.h: fills windows with the labels that the sampler gives, and reads them back. */
#pragma once

#include "check.h"

#include "profile/keys.h"
#include "profile/window_read.h"

static inline labels_id with_number(window *win, labels_id parent, const char *key, int64_t number)
{
    return window_labels(win, parent, &(label){.key = text_of(key), .number = number}, 1);
}

static inline labels_id with_text(window *win, labels_id parent, const char *key, const char *value)
{
    return window_labels(win, parent, &(label){.key = text_of(key), .string = text_of(value)}, 1);
}

static inline labels_id with_span(window *win, labels_id parent, int64_t id, const char *endpoint)
{
    char trace[32];
    snprintf(trace, sizeof trace, "trace-%ld", (long)id);
    window_name_endpoint(win, OWNER_ROOT_SPAN, (uint64_t)id, text_of(endpoint));
    const label labels[] = {{.key = TEXT(LABEL_SPAN_ID), .number = id},
                            {.key = TEXT(LABEL_TRACE_ID), .string = text_of(trace)},
                            {.key = TEXT(LABEL_ROOT_SPAN), .number = id}};
    return window_labels(win, parent, labels, 3);
}

static inline bool find_label(const window *win, labels_id id, const char *key, stored_label *out)
{
    stored_label labels[MAX_STORED_LABELS];
    size_t count = window_labels_at(win, id, labels);
    int found = 0;
    for (size_t i = 0; i < count; i++) {
        if (text_equal(window_string_at(win, STRINGS_OF_LABELS, labels[i].key), text_of(key))) {
            *out = labels[i];
            found++;
        }
    }
    CHECK(found <= 1);
    return found == 1;
}

/* 0 if there is no such label. */
static inline int64_t number_of(const window *win, labels_id id, const char *key)
{
    stored_label found = {0};
    find_label(win, id, key, &found);
    return found.number;
}

/* "" stands for no such label. */
static inline bool has_text(const window *win, labels_id id, const char *key, const char *value)
{
    stored_label found = {0};
    find_label(win, id, key, &found);
    return text_equal(window_string_at(win, STRINGS_OF_LABELS, found.string), text_of(value));
}
