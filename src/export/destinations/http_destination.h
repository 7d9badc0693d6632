/* http_destination.h: what the destinations that POST have in common.
 *
 * Ownership: each kind embeds this as its first member, and frees `client` when it is destroyed.
 * Threads, fork and limits: as destination.h and http.h.
 */
#pragma once

#include "export/http/client.h"

typedef struct {
    destination base;
    http_client *client;
} http_destination;

/* Sets all of `base` but encode() and destroy(). `what` begins its name. False on failure. */
bool http_destination_open(http_destination *self, const char *what, const exporter_config *config,
                           const http_target *target);
