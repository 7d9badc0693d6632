/* reply.h: classifies a server's reply, and quotes it safely in a message. Any thread may call. */
#pragma once

#include "base/text.h"
#include "export/http/attempt.h"

typedef struct {
    long status;
    text body; /* only its start, if it is long */
} http_reply;

/* Decides what a reply means in one protocol, and copies out the server's explanation, if any. */
typedef attempt_state (*http_classifier)(const http_reply *reply, char explanation[CAUSE_BYTES]);

/* The default: 408, 429 and 5xx are retried, and the body of a failure is its explanation. */
attempt_state http_classify_by_status(const http_reply *reply, char explanation[CAUSE_BYTES]);

/* Writes the status and the first 200 characters of the explanation, in printable ASCII. `secrets`
 * are hidden, because a server may echo what it was sent. */
void http_describe_reply(long status, char explanation[CAUSE_BYTES], string_list secrets,
                         char cause[CAUSE_BYTES]);
