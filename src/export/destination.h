/* destination.h: a place that takes profiles. Queueing and retries are the retry_queue's business.
 *
 * Ownership: each kind embeds `destination` as its first member, and copies its configuration.
 * Threads:   made by the thread that starts the exporter, then used by the export thread alone.
 * Fork:      rest() before, and in the child abandon() and nothing else.
 * Limits:    one window is encoded, and one attempt made, at a time. No call waits for the network
 *            or the disk.
 */
#pragma once

#include "export/encode/pprof.h"
#include "export/exporter.h"

enum {
    DESTINATION_NAME_BYTES = 300,
    CAUSE_BYTES = 400,
};

typedef enum {
    ATTEMPT_MOVING,  /* under way: call again at once */
    ATTEMPT_WAITING, /* under way: call again soon */
    ATTEMPT_DELIVERED,
    ATTEMPT_FAILED, /* another may succeed */
    ATTEMPT_REFUSED,
} attempt_state;

typedef struct {
    char cause[CAUSE_BYTES]; /* of a failure or a long wait; or a warning from the receiver */
    int64_t retry_after_ns;  /* for how long the receiver wants to be left alone */
} attempt_notes;

typedef struct destination destination;

struct destination {
    char name[DESTINATION_NAME_BYTES]; /* for messages, so with no credentials */

    /* Works for about a millisecond. EAGAIN while there is more to do on this window. Then 0, with
     * what is to be sent in `body`; or ENOMEM or EFBIG. */
    int (*encode)(destination *self, const window *win, const exporter_stats *so_far, buffer *body);

    /* Starts an attempt or carries it on, with the same `body` until it is over. It may cut from
     * `body` what has been delivered. */
    attempt_state (*send)(destination *self, buffer *body, attempt_notes *notes);

    void (*rest)(destination *self);    /* waits a little for the threads of its errands to end */
    void (*abandon)(destination *self); /* async-signal-safe; NULL if it holds no descriptor */
    void (*destroy)(destination *self); /* cancels what is under way */
};

/* Each returns 0 or an errno value. */
int file_destination_new(const exporter_config *config, destination **out);
int datadog_destination_new(const exporter_config *config, destination **out);
int otlp_destination_new(const exporter_config *config, destination **out);
int pyroscope_destination_new(const exporter_config *config, destination **out);

/* Bits that no other call, in any process, is likely to return. They are no secret. */
uint64_t destination_unique_bits(void);
