/* destination.h: a place that takes profiles. Queueing and retries are in retry_queue.h.
 *
 * Ownership: each kind embeds `destination` as its first member, and copies its configuration.
 * Threads:   made by the thread that starts the exporter, then used by the export thread alone.
 * Fork:      call _join_threads() before. The child may only call http_client_abandon().
 * Limits:    one window is encoded, and one attempt made, at a time. No call waits for the network
 *            or the disk.
 */
#pragma once

#include "base/blocking_call.h"
#include "base/pausable_thread.h"
#include "export/destinations/config.h"
#include "export/encode/pprof.h"
#include "export/http/client.h"

/* Each window counts once per destination, and ends up in exactly one of the three counters. */
typedef struct {
    uint64_t ok;
    uint64_t failed;  /* refused for good, or out of attempts */
    uint64_t dropped; /* evicted from a full queue, or still undelivered at stop */
    char last_error[768];
} delivery_stats;

typedef struct destination destination;

typedef struct {
    size_t size; /* of the structure that embeds `destination` */
    int (*open)(destination *self, const exporter_config *config); /* 0 or an errno value */

    /* Works for about a millisecond. Returns EAGAIN while there is more to do on this window, or
     * EINPROGRESS while it waits for `query_client`, unless `is_hurried`. Then it returns 0, with
     * the bytes to send in `body`; or ENOMEM or EFBIG. */
    int (*encode)(destination *self, const window *win, const delivery_stats *so_far, buffer *body);

    /* Starts an attempt or continues it, with the same `body` until it is over. It may remove from
     * `body` the part that has been delivered. */
    attempt_state (*send)(destination *self, buffer *body, attempt_details *details);

    void (*close)(destination *self); /* frees what the kind has added; may be NULL */
} destination_kind;

extern const destination_kind FILE_DESTINATION, DATADOG_DESTINATION, OTLP_DESTINATION,
    PYROSCOPE_DESTINATION;

struct destination {
    const destination_kind *kind;
    char name[300]; /* shown in messages, so it has no credentials */
    bool module_names;
    bool is_hurried; /* another window, or the application, waits for this one to be encoded */

    /* Only files take checkpoints: copies of the window that is still open. */
    bool is_sending_checkpoint;
    bool discards_checkpoint; /* when it is freed */

    /* Each is NULL unless the kind is using it. */
    http_client *client;
    http_client *query_client; /* asks the server what it takes */
    pprof_encoder *encoder;
    blocking_call *call;
    pausable_thread *thread; /* which the exporter pauses and resumes with its own */
};

/* Returns 0 or an errno value. */
int destination_new(const destination_kind *kind, const exporter_config *config, destination **out);
void destination_join_threads(destination *self); /* waits briefly for its blocking calls to end */
void destination_free(destination *self);         /* cancels what is under way */

/* For open(): sets `name` and `client`. Returns 0 or ENOMEM. */
int destination_open_http(destination *self, const char *receiver, const exporter_config *config,
                          const http_target *target);
