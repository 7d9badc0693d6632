/* window_merge.h: a window that would outgrow its caps is filled in parts, and merged from them.
 *
 * The sampler holds ids, so the window that it fills cannot be renumbered. But it can close that
 * window as a part, and start another. The parts are merged into one window with the same caps.
 * Each time that this fills up, it is made again with less detail; see window_thinning.h.
 *
 * Merging takes tenths of a second, during which the sampler would see no stall. So it is done in
 * steps, and whoever is handed the window takes the steps that are left.
 *
 * Ownership: the whole owns its parts. window_copy(), _free(), _bytes() and _finish_endpoint()
 *            take them in. Nothing else may be read of it until it is merged, but for its summary.
 * Threads:   one at a time.
 * Fork:      the child abandons it.
 * Limits:    four windows wait to be merged, and a few more while it is being made again.
 */
#pragma once

#include "profile/window.h"

typedef enum {
    WINDOW_HAS_ROOM,
    WINDOW_HALF_FULL,
    WINDOW_NEARLY_FULL,
} window_fullness;

/* Counts only what a new part would not have to hold again. */
window_fullness window_fullness_of(const window *part);

window *window_new_whole(const window *model); /* with its caps; NULL when out of memory */

/* Takes over `part`. The whole gets its summary. */
void window_append(window *whole, window *part);

/* These accept any window. A step takes about a millisecond, and is false if none was left. */
bool window_merge_step(window *win);
size_t window_unmerged_parts(const window *win);
size_t window_unmerged_rows(const window *win);

/* For the window's other files. */
typedef struct window_merge window_merge;

window *window_source_at(const window *win, size_t index);  /* one of its unmerged parts */
window_merge *window_merge_copy(const window_merge *merge); /* NULL when out of memory */
void window_merge_free(window_merge *merge);                /* accepts NULL */
