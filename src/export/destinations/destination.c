#include "export/destinations/destination.h"

#include <stdio.h>

static attempt_state send_whole(destination *self, buffer *body, attempt_details *details)
{
    return http_post(self->client, body->bytes, body->size, details);
}

static void join_threads(destination *self)
{
    http_client_join_threads(self->client);
}

bool destination_open_http(destination *self, const char *receiver, const common_config *common,
                           const http_target *target)
{
    self->send = send_whole;
    self->join_threads = join_threads;
    snprintf(self->name, sizeof self->name, "%s at %s", receiver, target->route->shown);
    self->client = http_client_new(target, common->version, common->timeout_ns);
    return self->client != NULL;
}
