/* otlp.c: the destination that posts OTLP profiles, as protobuf over HTTP. */
#include "export/destinations/http_destination.h"
#include "export/encode/otlp_encoder.h"
#include "otlp.pb-c.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    http_destination http;
    buffer resource;
    buffer version;
    otlp_options options;
    otlp_encoder *encoder;
} otlp_destination;

/* A partial success is never retried. With nothing rejected, its message is a warning. */
static attempt_state judge_success(text body, char words[CAUSE_BYTES])
{
    Otlp__Response *response = otlp__response__unpack(NULL, body.size, (const uint8_t *)body.bytes);
    const Otlp__PartialSuccess *partial = response != NULL ? response->partial_success : NULL;
    bool is_rejected = partial != NULL && partial->rejected_profiles > 0;
    if (is_rejected) {
        snprintf(words, CAUSE_BYTES, "rejected %" PRId64 " of the profiles: %s",
                 partial->rejected_profiles, partial->error_message);
    } else if (partial != NULL) {
        snprintf(words, CAUSE_BYTES, "%s", partial->error_message);
    }
    otlp__response__free_unpacked(response, NULL);
    return is_rejected ? ATTEMPT_REFUSED : ATTEMPT_DELIVERED;
}

static attempt_state judge(const http_reply *reply, char words[CAUSE_BYTES])
{
    long code = reply->status;
    if (code < 300) {
        return judge_success(reply->body, words);
    }
    Otlp__Status *status =
        otlp__status__unpack(NULL, reply->body.size, (const uint8_t *)reply->body.bytes);
    if (status != NULL && status->message[0] != '\0') {
        snprintf(words, CAUSE_BYTES, "%s", status->message);
    } else { /* as from a proxy, or a Collector with no pipeline for profiles */
        http_judge_plainly(reply, words);
    }
    otlp__status__free_unpacked(status, NULL);
    bool may_pass = code == 429 || code == 502 || code == 503 || code == 504;
    return may_pass ? ATTEMPT_FAILED : ATTEMPT_REFUSED;
}

static int otlp_encode(destination *self, const window *win, const exporter_stats *so_far,
                       buffer *body)
{
    (void)so_far;
    otlp_destination *receiver = (otlp_destination *)self;
    return otlp_encode_step(&receiver->encoder, win, &receiver->options, body);
}

static void otlp_destroy(destination *self)
{
    otlp_destination *receiver = (otlp_destination *)self;
    http_client_free(receiver->http.client);
    otlp_encoder_free(receiver->encoder);
    buffer_free(&receiver->resource);
    buffer_free(&receiver->version);
    free(receiver);
}

int otlp_destination_new(const exporter_config *config, destination **out)
{
    otlp_destination *receiver = calloc(1, sizeof *receiver);
    if (receiver == NULL) {
        return ENOMEM;
    }
    destination *base = &receiver->http.base;
    const otlp_config *otlp = &config->otlp;
    const char *headers[] = {"Content-Type: application/x-protobuf",
                             otlp->is_compressed ? "Content-Encoding: gzip" : NULL, NULL};
    if (!buffer_append(&receiver->resource, otlp->resource.bytes, otlp->resource.size) ||
        !buffer_append(&receiver->version, config->version, strlen(config->version)) ||
        !http_destination_open(&receiver->http, "the OTLP receiver", config,
                               &(http_target){&otlp->route, "", headers, judge})) {
        otlp_destroy(base);
        return ENOMEM;
    }
    receiver->options = (otlp_options){.resource = buffer_text(&receiver->resource),
                                       .version = buffer_text(&receiver->version),
                                       .module_names = config->module_names,
                                       .is_compressed = otlp->is_compressed};
    base->encode = otlp_encode;
    base->destroy = otlp_destroy;
    *out = base;
    return 0;
}
