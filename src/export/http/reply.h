/* reply.h: what a receiver's reply means, and how much of it may be repeated in a message.
 *
 * Ownership: nothing is kept.
 * Threads:   any thread; no shared state.
 * Fork:      nothing to do.
 * Limits:    a receiver's words are cut at 200 characters of printable ASCII.
 */
#pragma once

#include "export/destination.h"

typedef struct {
    long status;
    text body; /* its start, if it is long */
} http_reply;

/* A protocol's reading of a reply. It writes the receiver's explanation, if any, to `words`. */
typedef attempt_state (*http_judge)(const http_reply *reply, char words[CAUSE_BYTES]);

/* Retries 408, 429 and 5xx, and takes the body of a failure for text. */
attempt_state http_judge_plainly(const http_reply *reply, char words[CAUSE_BYTES]);

/* Writes the status and `words`, less any of `secrets`: a server may echo what it was sent. */
void http_describe_reply(long status, char words[CAUSE_BYTES], string_list secrets,
                         char cause[CAUSE_BYTES]);
