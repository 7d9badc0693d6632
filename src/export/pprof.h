/* pprof.h: a closed window as a gzipped pprof file.
 *
 * Ownership: the window is only read.
 * Threads:   any thread; no lock, no shared state.
 * Fork:      nothing to do.
 * Limits:    samples are packed and compressed as they go, so little is held beyond the result.
 */
#pragma once

#include "base/buffer.h"
#include "profile/window.h"

typedef struct {
    bool module_names; /* name functions module.qualname */
    size_t max_depth;  /* 0 for no limit; deeper stacks get the root <N frames omitted> */
} pprof_options;

/* On success the caller owns *out. False when out of memory, with *out untouched. */
bool pprof_encode(const window *win, const pprof_options *options, buffer *out);
