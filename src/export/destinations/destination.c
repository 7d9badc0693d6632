#include "export/destinations/destination.h"

#include "base/private_heap.h"

#include <errno.h>
#include <stdio.h>

int destination_new(const destination_kind *kind, const exporter_config *config, destination **out)
{
    destination *self = private_calloc(1, kind->size);
    if (self == NULL) {
        return ENOMEM;
    }
    self->kind = kind;
    self->module_names = config->module_names;
    int error = kind->open(self, config);
    if (error != 0) {
        destination_free(self);
        return error;
    }
    *out = self;
    return 0;
}

void destination_join_threads(destination *self)
{
    blocking_call_wait(self->call);
    if (self->client != NULL) {
        http_client_join_threads(self->client);
    }
    if (self->query_client != NULL) {
        http_client_join_threads(self->query_client);
    }
}

void destination_free(destination *self)
{
    http_client_free(self->client);
    http_client_free(self->query_client);
    blocking_call_drop(self->call);
    pprof_encoder_free(self->encoder);
    if (self->kind->close != NULL) {
        self->kind->close(self);
    }
    private_free(self);
}

int destination_open_http(destination *self, const char *receiver, const exporter_config *config,
                          const http_target *target)
{
    snprintf(self->name, sizeof self->name, "%s at %s", receiver, target->route->shown);
    self->client = http_client_new(target, config->version, config->timeout_ns);
    return self->client != NULL ? 0 : ENOMEM;
}
