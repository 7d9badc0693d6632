#include "export/destinations/http_destination.h"

#include <stdio.h>

static attempt_state send_whole(destination *self, buffer *body, attempt_notes *notes)
{
    return http_post(((http_destination *)self)->client, body->bytes, body->size, notes);
}

static void rest(destination *self)
{
    http_client_rest(((http_destination *)self)->client);
}

static void abandon(destination *self)
{
    http_client_abandon(((http_destination *)self)->client);
}

bool http_destination_open(http_destination *self, const char *what, const exporter_config *config,
                           const http_target *target)
{
    self->base.send = send_whole;
    self->base.rest = rest;
    self->base.abandon = abandon;
    snprintf(self->base.name, sizeof self->base.name, "%s at %s", what, target->route->shown);
    self->client = http_client_new(config, target);
    return self->client != NULL;
}
