/* pyroscope_sender.h: sends a window's profiles to Pyroscope no faster than its rate limit allows.
 *
 * A body is a list of profiles, from which each request takes the first few. Those that the server
 * has taken are removed, so that a retry does not send them twice.
 *
 * Ownership: all zeros is a sender that has sent nothing. The body and the client are borrowed.
 * Threads:   one at a time; no lock inside.
 * Fork:      the child abandons it unread.
 * Limits:    a request holds one profile, or up to 8 that come to 1 MiB before compression.
 */
#pragma once

#include "base/buffer.h"
#include "export/http/client.h"

enum {
    PYROSCOPE_ID_BYTES = sizeof "01234567-0123-0123-0123-0123456789ab"
};

typedef struct {
    char id[PYROSCOPE_ID_BYTES];
    size_t cost; /* what the rate limit counts: the labels, and the pprof before compression */
    size_t size; /* of the PushRequest that holds this profile alone */
} pyroscope_profile;

typedef struct {
    buffer request;           /* empty unless one is under way */
    int64_t refilled_at_ns;   /* when the server will allow a whole burst again */
    int64_t limited_since_ns; /* 0 unless the last request met the rate limit */
} pyroscope_sender;

/* False when out of memory. */
bool pyroscope_body_append(buffer *body, const pyroscope_profile *profile, const void *request);

/* As a destination's send(). The client must classify with pyroscope_classify(). */
attempt_state pyroscope_sender_step(pyroscope_sender *self, http_client *client, buffer *body,
                                    attempt_details *details);
attempt_state pyroscope_classify(const http_reply *reply, char explanation[CAUSE_BYTES]);

void pyroscope_sender_close(pyroscope_sender *self);
