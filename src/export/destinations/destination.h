/* destination.h: a place that takes profiles. Queueing and retries are in retry_queue.h.
 *
 * Ownership: each kind embeds `destination` as its first member, and copies its configuration.
 * Threads:   made by the thread that starts the exporter, then used by the export thread alone.
 * Fork:      call join_threads() before. The child may only call http_client_abandon() on `client`.
 * Limits:    one window is encoded, and one attempt made, at a time. No call waits for the network
 *            or the disk.
 */
#pragma once

#include "base/buffer.h"
#include "export/destinations/config.h"
#include "export/http/client.h"
#include "profile/window.h"

/* The earlier profiles that did not reach this destination, counted as in exporter_stats. */
typedef struct {
    uint64_t failed;
    uint64_t dropped;
} delivery_losses;

typedef struct destination destination;

struct destination {
    char name[300];      /* shown in messages, so it has no credentials */
    http_client *client; /* NULL for files */

    /* Works for about a millisecond. Returns EAGAIN while there is more to do on this window. Then
     * it returns 0, with the bytes to send in `body`; or ENOMEM or EFBIG. */
    int (*encode)(destination *self, const window *win, const delivery_losses *undelivered,
                  buffer *body);

    /* Starts an attempt or continues it, with the same `body` until it is over. It may remove from
     * `body` the part that has been delivered. */
    attempt_state (*send)(destination *self, buffer *body, attempt_details *details);

    void (*join_threads)(destination *self); /* waits briefly for its blocking calls to end */
    void (*destroy)(destination *self);      /* cancels what is under way, and frees `client` */
};

/* Each returns 0 or an errno value. Unless `replaces` is true, `path` is a prefix. */
int file_destination_new(const char *path, bool replaces, int64_t timeout_ns, destination **out);
int datadog_destination_new(const datadog_config *config, const common_config *common,
                            destination **out);
int otlp_destination_new(const otlp_config *config, const common_config *common, destination **out);
int pyroscope_destination_new(const pyroscope_config *config, const common_config *common,
                              destination **out);

/* Sets every member but encode() and destroy(), to POST each body whole. False on failure. */
bool destination_open_http(destination *self, const char *receiver, const common_config *common,
                           const http_target *target);
