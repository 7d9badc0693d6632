/* otlp_encoder.h: a closed window as OTLP requests, as many as receivers' default limits call for.
 *
 * Ownership: the window and the options are only read, and must outlive the encoder.
 * Threads:   any thread; no lock, no shared state. An encoder may change threads between steps.
 * Fork:      nothing to do.
 * Limits:    it holds a sum for each stack and set of labels, and one request.
 */
#pragma once

#include "export/encode/otlp_request.h"

typedef struct otlp_encoder otlp_encoder;

/* These work like pprof_encode_step() and pprof_encoder_free(), except that each result of 0 gives
 * one request. More follow for as long as *state is not NULL. */
int otlp_encode_step(otlp_encoder **state, const window *win, const otlp_options *options,
                     buffer *out);
void otlp_encoder_free(otlp_encoder *encoder);
