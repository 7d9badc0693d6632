/* destination.h: a place that takes profiles. Queueing and retries are the outbox's business.
 *
 * Ownership: each kind embeds `destination` as its first member, and copies its configuration.
 * Threads:   made by the thread that starts the exporter, then used by the export thread alone.
 * Fork:      the child calls abandon(), and nothing else.
 * Limits:    one attempt at a time. No call waits for the network.
 */
#pragma once

#include "export/exporter.h"
#include "export/pprof.h"

enum {
    DESTINATION_NAME_BYTES = 300,
    CAUSE_BYTES = 160,
};

typedef enum {
    ATTEMPT_MOVING,  /* under way: call again at once */
    ATTEMPT_WAITING, /* under way: call again soon */
    ATTEMPT_DELIVERED,
    ATTEMPT_FAILED, /* another may succeed */
    ATTEMPT_REFUSED,
} attempt_state;

typedef struct destination destination;

struct destination {
    char name[DESTINATION_NAME_BYTES]; /* for messages, so with no credentials */
    pprof_options encoding;

    /* Replaces the encoded window in `body` with what is to be sent. False when out of memory.
     * NULL if the profile goes as it is. */
    bool (*wrap)(destination *self, const window *win, const exporter_stats *so_far, buffer *body);

    /* Starts an attempt or carries it on, with the same `body` until it is over. Writes `cause` if
     * it has failed or was refused. */
    attempt_state (*send)(destination *self, const buffer *body, char cause[CAUSE_BYTES]);

    void (*abandon)(destination *self); /* async-signal-safe; NULL if it holds no descriptor */
    void (*destroy)(destination *self); /* cancels an attempt that is under way */
};

/* Both return 0 or an errno value. */
int datadog_destination_new(const exporter_config *config, destination **out);
int file_destination_new(const exporter_config *config, destination **out);

/* Writes the system's words for an errno value. */
void destination_describe_errno(int error, char cause[CAUSE_BYTES]);
