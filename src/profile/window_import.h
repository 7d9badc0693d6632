/* window_import.h: gives the stacks and labels of one window their ids in another.
 *
 * Ownership: both windows are borrowed for the call. All zeros is an importer that knows no id.
 * Threads:   no lock inside.
 * Fork:      the child abandons it.
 * Limits:    it remembers every id that it has seen, so serves one pair of windows until _reset().
 */
#pragma once

#include "base/addr_map.h"
#include "profile/window.h"

typedef struct {
    addr_map ids;
    bool drops_columns;    /* of frames */
    bool drops_task_names; /* of their markers */
} window_importer;

stack_id window_import_stack(window_importer *importer, window *to, const window *from,
                             stack_id id);

/* The endpoint comes along, unless `to` has a name for it already. */
labels_id window_import_labels(window_importer *importer, window *to, const window *from,
                               labels_id id);

/* Likewise, but adds them to `parent`, a set in `to`. */
labels_id window_import_labels_onto(window *to, const window *from, labels_id id, labels_id parent);

void window_importer_reset(window_importer *importer); /* also frees its memory */
