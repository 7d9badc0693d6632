/* otlp_dictionary.h: the tables that the profiles of one OTLP request share.
 *
 * Each entry is interned in its packed form, so none is repeated, and a table's keys are already
 * its wire format. An entry is added only when it is first used.
 *
 * Ownership: the caller owns the dictionary. The window must outlive it.
 * Threads:   one at a time; no lock inside.
 * Fork:      the child abandons it unread.
 * Limits:    those of the window. A failed allocation gives index 0 and sets `is_out_of_memory`.
 */
#pragma once

#include "base/addr_map.h"
#include "export/encode/label_names.h"
#include "otlp.pb-c.h"

typedef enum {
    OTLP_MAPPINGS,
    OTLP_LOCATIONS,
    OTLP_FUNCTIONS,
    OTLP_LINKS,
    OTLP_STRINGS,
    OTLP_ATTRIBUTES,
    OTLP_STACKS,
    OTLP_TABLES,
} otlp_table;

typedef struct {
    const window *win;
    bool module_names;
    bool is_out_of_memory;
    intern_table tables[OTLP_TABLES];
    addr_map locations; /* by frame_id */
    addr_map stacks;    /* by stack_id */
    buffer packed;
    buffer name;
    int32_t location_indices[MAX_STACK_DEPTH];
} otlp_dictionary;

/* `dict` must be all zeros. Every table gets its empty entry at index 0. */
void otlp_dictionary_open(otlp_dictionary *dict, const window *win, bool module_names);
void otlp_dictionary_close(otlp_dictionary *dict);

/* Each returns an index into its table. */
int32_t otlp_string(otlp_dictionary *dict, text string);
int32_t otlp_attribute(otlp_dictionary *dict, label attribute);
int32_t otlp_link(otlp_dictionary *dict, const uint64_t trace_id[2], uint64_t span_id);
int32_t otlp_stack(otlp_dictionary *dict, stack_id stack);

Otlp__AnyValue otlp_value_of(label attribute); /* borrows its string */
