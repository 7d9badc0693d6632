#include "export/destinations/pyroscope_slices.h"

#include "base/clamp.h"
#include "os/clock.h"

#define SLICE_NS (15 * NS_PER_S)

enum {
    MAX_SLICES = 8
};

int pyroscope_slice_count(const window *win)
{
    int64_t duration_ns = window_summary_of(win)->duration_ns;
    return (int)clamp((duration_ns + (SLICE_NS / 2)) / SLICE_NS, 1, MAX_SLICES);
}

int64_t pyroscope_slice_offset_ns(const window *win, int slice)
{
    return window_summary_of(win)->duration_ns * slice / pyroscope_slice_count(win);
}

/* A slice takes what lies between two fractions of a value. */
typedef struct {
    double from;
    double to;
} share;

/* The fraction of the row's time that had passed when the slice began. */
static double passed_before(const window *win, int slice, const sample_row *row)
{
    const window_summary *summary = window_summary_of(win);
    int64_t end_ns = clamp(row->end_unix_ns - summary->start_unix_ns, 1, summary->duration_ns);
    int64_t length_ns = clamp(row->values[TYPE_WALL_TIME], 1, end_ns);
    int64_t passed_ns = pyroscope_slice_offset_ns(win, slice) - (end_ns - length_ns);
    return (double)clamp(passed_ns, 0, length_ns) / (double)length_ns;
}

/* A sum has no time of its own, so it is spread evenly, but over no more slices than it has
 * samples: that would multiply the rows. Small sums take turns. */
static share share_of_sum(const window *win, int slice, size_t index, const sample_row *row)
{
    const int64_t *periods = window_summary_of(win)->periods;
    int64_t samples = 0;
    for (int id = 0; id < SAMPLE_TYPE_COUNT; id++) {
        int64_t period = periods[SAMPLE_TYPES[id].group];
        if (!SAMPLE_TYPES[id].is_snapshot && period > 0 && row->values[id] / period > samples) {
            samples = row->values[id] / period;
        }
    }
    int count = pyroscope_slice_count(win);
    int64_t pieces = clamp(samples, 1, count);
    int64_t turn = (int64_t)((index + (size_t)slice) % (size_t)count);
    return (share){(double)turn / (double)pieces, (double)(turn + 1) / (double)pieces};
}

static int64_t fraction_of(int64_t value, double fraction)
{
    return fraction >= 1 ? value : (int64_t)((double)value * fraction);
}

sample_row pyroscope_slice_row(const window *win, int slice, size_t index)
{
    sample_row row = window_row_at(win, index);
    int count = pyroscope_slice_count(win);
    if (count == 1) {
        return row;
    }
    share taken = row.end_unix_ns != 0 ? (share){passed_before(win, slice, &row),
                                                 passed_before(win, slice + 1, &row)}
                                       : share_of_sum(win, slice, index, &row);
    for (int id = 0; id < SAMPLE_TYPE_COUNT; id++) {
        int64_t value = row.values[id];
        if (SAMPLE_TYPES[id].is_snapshot) { /* it was taken at the window's end */
            row.values[id] = slice == count - 1 ? value : 0;
        } else {
            row.values[id] = fraction_of(value, taken.to) - fraction_of(value, taken.from);
        }
    }
    return row;
}
