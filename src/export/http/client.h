/* client.h: POSTs to one URL through libcurl, without ever blocking.
 *
 * Ownership: the target is copied. A body is borrowed until its attempt is over.
 * Threads:   one at a time. _new() lets the libraries read the environment, so it should run where
 *            nothing can call setenv(): in Python, with the GIL held.
 * Fork:      _rest() before, and in the child _abandon() and nothing else.
 * Limits:    one request at a time, on its own connection: no descriptor is held in between. A
 *            reply is read up to 64 KiB. One lookup at a time, however long it hangs.
 */
#pragma once

#include "export/http/target.h"

typedef struct http_client http_client;

/* NULL if libcurl or memory fails. */
http_client *http_client_new(const exporter_config *config, const http_target *target);
void http_client_free(http_client *client); /* accepts NULL */
void http_client_rest(http_client *client);
void http_client_abandon(http_client *client);

/* As destination.send(). */
attempt_state http_post(http_client *client, const void *body, size_t size, attempt_notes *notes);
