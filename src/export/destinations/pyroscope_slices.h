/* pyroscope_slices.h: divides a long window into slices of about 15 s. Any thread may call.
 *
 * Grafana counts a whole profile in the 15 s step in which it starts, and looks for a span's
 * samples only in profiles that start within 30 s of the span. So each slice is sent as a profile.
 */
#pragma once

#include "profile/window_read.h"

/* From 1 to 8, as each costs a pass over the window, and the last window has little time. */
int pyroscope_slice_count(const window *win);

/* From the window's start. With `slice` equal to the count, this is the window's duration. */
int64_t pyroscope_slice_offset_ns(const window *win, int slice);

/* Row `index`, with only that slice's share of each value. The shares add up exactly. */
sample_row pyroscope_slice_row(const window *win, int slice, size_t index);
