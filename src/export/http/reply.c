#include "export/http/reply.h"

#include <stdio.h>

enum {
    QUOTED_BYTES = 200,
    MATCHED_BYTES = 8, /* a secret is found by its start, as the reply may have been cut short */
    SHORTEST_SECRET = 4,
};

attempt_state http_classify_by_status(const http_reply *reply, char explanation[CAUSE_BYTES])
{
    long status = reply->status;
    if (status < 300) {
        return ATTEMPT_DELIVERED;
    }
    if (reply->body.size > 0 && reply->body.bytes[0] != '<') { /* an HTML page is not quoted */
        snprintf(explanation, CAUSE_BYTES, "%.*s", (int)reply->body.size, reply->body.bytes);
    }
    return status == 408 || status == 429 || status >= 500 ? ATTEMPT_FAILED : ATTEMPT_REFUSED;
}

static void hide_secret(char *explanation, const char *secret)
{
    size_t size = strlen(secret);
    size_t matched = size < MATCHED_BYTES ? size : MATCHED_BYTES;
    for (char *next = explanation; size >= SHORTEST_SECRET && *next != '\0'; next++) {
        if (strncmp(next, secret, matched) == 0) {
            memset(next, '*', strnlen(next, size));
        }
    }
}

/* libcurl makes this header from the URL, so its encoded form is not among the secrets. */
static void hide_basic_credentials(char *explanation)
{
    const char *scheme = "Basic ";
    for (char *next = strstr(explanation, scheme); next != NULL; next = strstr(next, scheme)) {
        next += strlen(scheme);
        memset(next, '*', strcspn(next, " \"',\r\n"));
    }
}

void http_describe_reply(long status, char explanation[CAUSE_BYTES], string_list secrets,
                         char cause[CAUSE_BYTES])
{
    while (secrets.size > 0) {
        hide_secret(explanation, string_list_take(&secrets));
    }
    hide_basic_credentials(explanation);
    size_t end = 0;
    for (size_t i = 0; i < QUOTED_BYTES && explanation[i] != '\0'; i++) {
        unsigned char next = (unsigned char)explanation[i];
        if (next <= ' ') {
            explanation[i] = ' ';
        } else {
            end = i + 1;
        }
        if (next > '~') {
            explanation[i] = '?';
        }
    }
    snprintf(cause, CAUSE_BYTES, "HTTP status %ld%s%.*s", status, end > 0 ? ": " : "", (int)end,
             explanation);
}
