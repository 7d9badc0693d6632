/* pyroscope_version.h: asks a Pyroscope server whether it may be sent trace ids.
 *
 * From 2.2 it keeps the label `trace_id` with each sample, and can filter by it. An older server
 * would start a series for each trace, so one that does not say what it is gets none.
 *
 * Ownership: all zeros has not asked yet. The client is borrowed.
 * Threads:   one at a time; no lock inside.
 * Fork:      the child abandons it unread.
 * Limits:    it asks only for a window that has trace ids, and an answer serves for an hour.
 */
#pragma once

#include "export/http/client.h"
#include "profile/window_read.h"

typedef struct {
    bool takes_trace_ids;
    bool is_asking;
    int64_t expires_ns;
} pyroscope_version;

http_target pyroscope_version_target(const http_route *route);

/* Call before encoding `win`, and again soon for as long as it returns false. Until then the
 * previous answer stands. */
bool pyroscope_version_update(pyroscope_version *self, http_client *client, const window *win);
