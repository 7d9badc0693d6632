/* otlp_encoder.h: a closed window as an OTLP request, with one profile for each sample type.
 *
 * Ownership: the window and the options are only read, and must outlive the encoder.
 * Threads:   any thread; no lock, no shared state. An encoder may change threads between steps.
 * Fork:      nothing to do.
 * Limits:    the request is held whole before it is compressed, and may not exceed 64 MiB.
 */
#pragma once

#include "base/buffer.h"
#include "profile/window.h"

typedef struct {
    string_list resource; /* pairs; process.pid is added */
    text version;
    bool module_names;
    bool is_compressed;
} otlp_options;

typedef struct otlp_encoder otlp_encoder;

/* These work like pprof_encode_step() and pprof_encoder_free(). */
int otlp_encode_step(otlp_encoder **state, const window *win, const otlp_options *options,
                     buffer *out);
void otlp_encoder_free(otlp_encoder *encoder);
