/* http.h: POSTs to one URL through libcurl, without ever blocking.
 *
 * Ownership: the target is copied. A body is borrowed until its attempt is over.
 * Threads:   one at a time. _new() reads the environment, as libcurl's first use does, so it should
 *            run where nothing can call setenv(): in Python, with the GIL held.
 * Fork:      the child calls _abandon(), and nothing else.
 * Limits:    one request at a time, on its own connection: no descriptor is held in between. A
 *            reply is read up to 64 KiB, and only its status is kept.
 */
#pragma once

#include "export/destination.h"

typedef struct http_client http_client;

typedef struct {
    const char *url;
    const char *unix_socket;    /* or NULL */
    const char *const *headers; /* "Name: value"; ends with NULL */
    int64_t timeout_ns;
} http_target;

http_client *http_client_new(const http_target *target); /* NULL if libcurl or memory fails */
void http_client_free(http_client *client);              /* accepts NULL */
void http_client_abandon(http_client *client);

/* As destination.send(). */
attempt_state http_post(http_client *client, const buffer *body, char cause[CAUSE_BYTES]);

/* Writes `url` without its user, password and query. */
void http_public_url(const char *url, char *out, size_t size);
