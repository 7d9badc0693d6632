#include "export/http_destination.h"

#include "export/url.h"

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

static void set_name(destination *self, const char *what, const http_route *route)
{
    char address[160];
    char proxy[80] = "";
    if (route->unix_socket != NULL) {
        snprintf(address, sizeof address, "unix://%s", route->unix_socket);
    } else {
        url_write_public(route->url, address, sizeof address);
    }
    if (route->proxy != NULL) {
        url_write_public(route->proxy, proxy, sizeof proxy);
    }
    snprintf(self->name, sizeof self->name, "%.30s at %s%s%s", what, address,
             route->proxy != NULL ? " through the proxy " : "", proxy);
}

bool http_destination_open(http_destination *self, const char *what, const exporter_config *config,
                           const http_target *target)
{
    self->base.send = send_whole;
    self->base.rest = rest;
    self->base.abandon = abandon;
    set_name(&self->base, what, target->route);
    self->client = http_client_new(config, target);
    return self->client != NULL;
}
