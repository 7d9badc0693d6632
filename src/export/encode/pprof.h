/* pprof.h: a closed window as a gzipped pprof file.
 *
 * Ownership: the window is only read, and must outlive its encoder.
 * Threads:   any thread; no lock, no shared state. An encoder may change threads between steps.
 * Fork:      nothing to do.
 * Limits:    samples are compressed as they are packed, so little is held beyond the result,
 *            which may not exceed 64 MiB.
 */
#pragma once

#include "profile/window_read.h"

typedef struct {
    bool module_names; /* name functions module.qualname */
    size_t max_depth;  /* 0 for no limit; it includes the <N frames omitted> root of a cut stack */
    uint64_t dropped_windows; /* before this one, for the profile's comments */

    sample_type_list types; /* the columns to write; if empty, those of the window */
    bool for_pyroscope;     /* name the types as it does, and leave out what it cannot use */
} pprof_options;

/* On success the caller owns *out. False when out of memory or too large, with *out untouched. */
bool pprof_encode(const window *win, const pprof_options *options, buffer *out);

/* The same in steps of about a millisecond, for a thread that has other work. */
typedef struct pprof_encoder pprof_encoder;

/* *state is NULL before the first step and after the last. EAGAIN while there is more to do. Then
 * 0, and the caller owns *out; or ENOMEM or EFBIG. */
int pprof_encode_step(pprof_encoder **state, const window *win, const pprof_options *options,
                      buffer *out);
void pprof_encoder_free(pprof_encoder *encoder); /* cancels; accepts NULL */
