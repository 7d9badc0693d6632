/* otlp.c: the destination that posts OTLP profiles, as protobuf over HTTP. */
#include "export/destinations/destination.h"
#include "export/encode/otlp_encoder.h"
#include "otlp.pb-c.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    destination base;
    buffer resource;
    buffer version;
    otlp_options options;
    otlp_encoder *encoder;
} otlp_destination;

/* A partial success is never retried. If nothing was rejected, its message is a warning. */
static attempt_state classify_success(text body, char explanation[CAUSE_BYTES])
{
    Otlp__Response *response = otlp__response__unpack(NULL, body.size, (const uint8_t *)body.bytes);
    const Otlp__PartialSuccess *partial = response != NULL ? response->partial_success : NULL;
    bool is_rejected = partial != NULL && partial->rejected_profiles > 0;
    if (is_rejected) {
        snprintf(explanation, CAUSE_BYTES, "rejected %" PRId64 " of the profiles: %s",
                 partial->rejected_profiles, partial->error_message);
    } else if (partial != NULL) {
        snprintf(explanation, CAUSE_BYTES, "%s", partial->error_message);
    }
    otlp__response__free_unpacked(response, NULL);
    return is_rejected ? ATTEMPT_REFUSED : ATTEMPT_DELIVERED;
}

static attempt_state classify(const http_reply *reply, char explanation[CAUSE_BYTES])
{
    long code = reply->status;
    if (code < 300) {
        return classify_success(reply->body, explanation);
    }
    Otlp__Status *status =
        otlp__status__unpack(NULL, reply->body.size, (const uint8_t *)reply->body.bytes);
    if (status != NULL && status->message[0] != '\0') {
        snprintf(explanation, CAUSE_BYTES, "%s", status->message);
    } else { /* as from a proxy, or a Collector with no pipeline for profiles */
        http_classify_by_status(reply, explanation);
    }
    otlp__status__free_unpacked(status, NULL);
    bool is_transient = code == 429 || code == 502 || code == 503 || code == 504;
    return is_transient ? ATTEMPT_FAILED : ATTEMPT_REFUSED;
}

static int otlp_encode(destination *self, const window *win, const delivery_losses *undelivered,
                       buffer *body)
{
    (void)undelivered;
    otlp_destination *receiver = (otlp_destination *)self;
    return otlp_encode_step(&receiver->encoder, win, &receiver->options, body);
}

static void otlp_destroy(destination *self)
{
    otlp_destination *receiver = (otlp_destination *)self;
    http_client_free(self->client);
    otlp_encoder_free(receiver->encoder);
    buffer_free(&receiver->resource);
    buffer_free(&receiver->version);
    free(receiver);
}

int otlp_destination_new(const otlp_config *config, const common_config *common, destination **out)
{
    otlp_destination *receiver = calloc(1, sizeof *receiver);
    if (receiver == NULL) {
        return ENOMEM;
    }
    destination *base = &receiver->base;
    const char *headers[] = {"Content-Type: application/x-protobuf",
                             config->is_compressed ? "Content-Encoding: gzip" : NULL, NULL};
    if (!buffer_append(&receiver->resource, config->resource.bytes, config->resource.size) ||
        !buffer_append(&receiver->version, common->version, strlen(common->version)) ||
        !destination_open_http(&receiver->base, "the OTLP receiver", common,
                               &(http_target){&config->route, "", headers, classify})) {
        otlp_destroy(base);
        return ENOMEM;
    }
    receiver->options = (otlp_options){.resource = buffer_text(&receiver->resource),
                                       .version = buffer_text(&receiver->version),
                                       .module_names = common->module_names,
                                       .is_compressed = config->is_compressed};
    base->encode = otlp_encode;
    base->destroy = otlp_destroy;
    *out = base;
    return 0;
}
