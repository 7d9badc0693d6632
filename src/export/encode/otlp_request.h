/* otlp_request.h: one OTLP request, with some of a window's samples and a profile for each type.
 *
 * Ownership: the caller owns the request. The plan's window and options must outlive it.
 * Threads:   one at a time; no lock inside.
 * Fork:      the child abandons it unread.
 * Limits:    the caller stops adding once it is full. It is held whole before it is compressed.
 */
#pragma once

#include "base/buffer.h"
#include "profile/window_read.h"

typedef struct {
    string_list resource; /* pairs; process.pid is added */
    text version;
    bool module_names;
    bool is_compressed;
} otlp_options;

typedef struct {
    const window *win;
    otlp_options options;
    int64_t delay_ns;          /* added to the window's start time */
    int64_t cpu_per_sample_ns; /* the period of the profile that counts CPU samples */
} otlp_request_plan;

typedef struct otlp_request otlp_request;

otlp_request *otlp_request_new(const otlp_request_plan *plan); /* NULL when out of memory */
void otlp_request_free(otlp_request *req);                     /* accepts NULL */

void otlp_request_add(otlp_request *req, const sample_row *row);
bool otlp_request_is_full(const otlp_request *req);

/* After the last add. Returns EAGAIN while there is more to do; then 0, with the bytes in `out`,
 * or ENOMEM. */
int otlp_request_write_step(otlp_request *req, buffer *out);
