/* otlp.c: the destination that posts OTLP profiles, as protobuf over HTTP. A body holds the
 * requests of one window, each after a request_header. */
#include "export/destinations/destination.h"
#include "export/encode/gzip.h"
#include "export/encode/otlp_encoder.h"
#include "otlp.pb-c.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

typedef struct {
    size_t size;
    bool follows_refusal; /* of an earlier request of this window */
} request_header;

typedef struct {
    destination base;
    buffer resource;
    buffer version;
    otlp_options options;
    otlp_encoder *encoder;
    buffer body; /* of the window that is being encoded */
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

static int append_request(buffer *body, const buffer *request)
{
    if (body->size + request->size > GZIP_MAX_BYTES) {
        return EFBIG;
    }
    request_header header = {.size = request->size};
    bool ok = buffer_append(body, &header, sizeof header) &&
              buffer_append(body, request->bytes, request->size);
    return ok ? 0 : ENOMEM;
}

static void end_encoding(otlp_destination *receiver)
{
    otlp_encoder_free(receiver->encoder);
    receiver->encoder = NULL;
    buffer_free(&receiver->body);
}

static int otlp_encode(destination *self, const window *win, const delivery_stats *so_far,
                       buffer *body)
{
    (void)so_far;
    otlp_destination *receiver = (otlp_destination *)self;
    buffer request = {0};
    int error = otlp_encode_step(&receiver->encoder, win, &receiver->options, &request);
    error = error == 0 ? append_request(&receiver->body, &request) : error;
    buffer_free(&request);
    if (error == EAGAIN || (error == 0 && receiver->encoder != NULL)) {
        return EAGAIN;
    }
    if (error == 0) {
        *body = buffer_take(&receiver->body);
    }
    end_encoding(receiver);
    return error;
}

/* A request that was answered for good is removed from the body, so that a retry does not send it
 * twice. After a refusal the others are still sent, but the window counts as failed. */
static attempt_state otlp_send(destination *self, buffer *body, attempt_details *details)
{
    request_header sent;
    memcpy(&sent, body->bytes, sizeof sent);
    attempt_state state = http_post(self->client, body->bytes + sizeof sent, sent.size, details);
    if (state != ATTEMPT_DELIVERED && state != ATTEMPT_REFUSED) {
        return state;
    }
    bool has_loss = state == ATTEMPT_REFUSED || sent.follows_refusal;
    size_t taken = sizeof sent + sent.size;
    if (state == ATTEMPT_DELIVERED && (has_loss || taken < body->size)) {
        details->cause[0] = '\0'; /* a mere warning, which the queue would report as a failure */
    }
    if (taken == body->size) {
        return has_loss ? ATTEMPT_REFUSED : ATTEMPT_DELIVERED;
    }
    body->size -= taken;
    memmove(body->bytes, body->bytes + taken, body->size);
    memcpy(body->bytes + offsetof(request_header, follows_refusal), &has_loss, sizeof has_loss);
    return ATTEMPT_PROGRESSING;
}

static void otlp_close(destination *self)
{
    otlp_destination *receiver = (otlp_destination *)self;
    end_encoding(receiver);
    buffer_free(&receiver->resource);
    buffer_free(&receiver->version);
}

static int otlp_open(destination *self, const exporter_config *config)
{
    otlp_destination *receiver = (otlp_destination *)self;
    const otlp_config *otlp = &config->otlp;
    if (!buffer_append(&receiver->resource, otlp->resource.bytes, otlp->resource.size) ||
        !buffer_append(&receiver->version, config->version, strlen(config->version))) {
        return ENOMEM;
    }
    receiver->options = (otlp_options){.resource = buffer_text(&receiver->resource),
                                       .version = buffer_text(&receiver->version),
                                       .module_names = config->module_names,
                                       .is_compressed = otlp->is_compressed};
    const char *headers[] = {"Content-Type: application/x-protobuf",
                             otlp->is_compressed ? "Content-Encoding: gzip" : NULL, NULL};
    return destination_open_http(self, "the OTLP receiver", config,
                                 &(http_target){&otlp->route, "", headers, classify});
}

const destination_kind OTLP_DESTINATION = {sizeof(otlp_destination), otlp_open, otlp_encode,
                                           otlp_send, otlp_close};
