/* client.h: makes requests to one URL through libcurl, without ever blocking.
 *
 * Ownership: the target is copied. A body is borrowed until its attempt is over.
 * Threads:   one at a time. _new() lets the libraries read the environment, so it should run where
 *            nothing can call setenv(): in Python, with the GIL held.
 * Fork:      call _join_threads() before. The child may call only _abandon().
 * Limits:    one request at a time, on its own connection: no descriptor is held in between. A
 *            reply is read up to 64 KiB. One DNS lookup at a time, however long it hangs.
 */
#pragma once

#include "export/http/route.h"

typedef struct http_client http_client;

/* `timeout_ns` applies if the route has none. NULL if libcurl fails, or when out of memory. */
http_client *http_client_new(const http_target *target, const char *version, int64_t timeout_ns);
void http_client_free(http_client *client); /* accepts NULL */
void http_client_join_threads(http_client *client);
void http_client_abandon(http_client *client);

/* Starts an attempt or continues it. Pass the same body until the attempt is over. */
attempt_state http_post(http_client *client, const void *body, size_t size,
                        attempt_details *details);

/* Likewise. Only the target's classifier sees the reply. */
static inline attempt_state http_get(http_client *client, attempt_details *details)
{
    return http_post(client, NULL, 0, details);
}
