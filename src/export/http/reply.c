#include "export/http/reply.h"

#include <stdio.h>

enum {
    QUOTED_BYTES = 200,
    TELLING_BYTES = 8, /* of a secret, whose end may have been cut off with the reply's */
    SHORTEST_SECRET = 4,
};

attempt_state http_judge_plainly(const http_reply *reply, char words[CAUSE_BYTES])
{
    long status = reply->status;
    if (status < 300) {
        return ATTEMPT_DELIVERED;
    }
    if (reply->body.size > 0 && reply->body.bytes[0] != '<') { /* a page says no more than that */
        snprintf(words, CAUSE_BYTES, "%.*s", (int)reply->body.size, reply->body.bytes);
    }
    return status == 408 || status == 429 || status >= 500 ? ATTEMPT_FAILED : ATTEMPT_REFUSED;
}

static void hide_secret(char *words, const char *secret)
{
    size_t size = strlen(secret);
    size_t telling = size < TELLING_BYTES ? size : TELLING_BYTES;
    for (char *next = words; size >= SHORTEST_SECRET && *next != '\0'; next++) {
        if (strncmp(next, secret, telling) == 0) {
            memset(next, '*', strnlen(next, size));
        }
    }
}

/* libcurl makes this header from the URL, so its encoded form is not among the secrets. */
static void hide_basic_credentials(char *words)
{
    const char *scheme = "Basic ";
    for (char *next = strstr(words, scheme); next != NULL; next = strstr(next, scheme)) {
        next += strlen(scheme);
        memset(next, '*', strcspn(next, " \"',\r\n"));
    }
}

void http_describe_reply(long status, char words[CAUSE_BYTES], string_list secrets,
                         char cause[CAUSE_BYTES])
{
    while (secrets.size > 0) {
        hide_secret(words, string_list_take(&secrets));
    }
    hide_basic_credentials(words);
    size_t end = 0;
    for (size_t i = 0; i < QUOTED_BYTES && words[i] != '\0'; i++) {
        unsigned char next = (unsigned char)words[i];
        if (next <= ' ') {
            words[i] = ' ';
        } else {
            end = i + 1;
        }
        if (next > '~') {
            words[i] = '?';
        }
    }
    snprintf(cause, CAUSE_BYTES, "HTTP status %ld%s%.*s", status, end > 0 ? ": " : "", (int)end,
             words);
}
