/* pyroscope.c: the destination that uses Pyroscope's push API, with a pprof each for CPU, wall time
 * and memory. A profile beyond the server's default limits is split into several, which the server
 * adds up again. So a body holds one or more requests, each preceded by its size. */
#include "base/unique_bits.h"
#include "export/destinations/destination.h"
#include "export/destinations/pyroscope_split.h"
#include "export/encode/protobuf.h"
#include "os/clock.h"
#include "pyroscope.pb-c.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    MAX_DEPTH = 1000, /* the server would cut a deeper stack at the leaf end */
    MAX_SAMPLES = 16000,
    MAX_SERIES_LABELS = 30, /* including a sample's own labels */
    MAX_GIVEN_LABELS = 20,
    MAX_REQUEST_BYTES = 2000000, /* uncompressed; the server's rate limiter refuses more */
    MAX_PROFILE_BYTES = 1500000, /* leaves room for the sample that crosses this limit */
    MAX_BODY_BYTES = 64 << 20,
    STEP_ROWS = 256,
};

typedef struct {
    sample_type_list types; /* of the profile that is being written */
    size_t next_row;
    int64_t parts_done; /* of that profile */
    pyroscope_part part;
    pprof_encoder *encoder; /* set once the part is full */
    buffer request;
    size_t request_bytes; /* before compression */
    buffer body;
} push_encoder;

typedef struct {
    destination base;
    buffer label_strings;
    Pyroscope__LabelPair labels[MAX_GIVEN_LABELS + 2]; /* __name__, __delta__, and the user's */
    size_t label_count;
    push_encoder encoding; /* all zeros between windows */
} pyroscope_destination;

static Pyroscope__LabelPair label_pair(const char *name, const char *value)
{
    return (Pyroscope__LabelPair){MESSAGE(pyroscope__label_pair), .name = (char *)name,
                                  .value = (char *)value};
}

static bool append_series(pyroscope_destination *server, const char *name, const buffer *profile)
{
    char uuid[37];
    uint64_t high = unique_bits();
    uint64_t low = unique_bits();
    snprintf(uuid, sizeof uuid,
             "%08" PRIx64 "-%04" PRIx64 "-4%03" PRIx64 "-8%03" PRIx64 "-%012" PRIx64, high >> 32,
             (high >> 16) & 0xFFFF, high & 0xFFF, low >> 52, low & 0xFFFFFFFFFFFF);
    Pyroscope__RawSample raw = {MESSAGE(pyroscope__raw_sample), .id = uuid};
    raw.raw_profile = protobuf_bytes(buffer_text(profile));

    server->labels[0] = label_pair("__name__", name);
    Pyroscope__LabelPair *labels[MAX_GIVEN_LABELS + 2];
    for (size_t i = 0; i < server->label_count; i++) {
        labels[i] = &server->labels[i];
    }
    Pyroscope__Series series = {MESSAGE(pyroscope__series), .n_labels = server->label_count,
                                .labels = labels, ONE(samples, &raw)};
    Pyroscope__PushRequest piece = {MESSAGE(pyroscope__push_request), ONE(series, &series)};
    return protobuf_append(&server->encoding.request, &piece.base);
}

static bool end_request(push_encoder *enc)
{
    size_t size = enc->request.size;
    enc->request.size = enc->request_bytes = 0;
    return size == 0 || (buffer_append(&enc->body, &size, sizeof size) &&
                         buffer_append(&enc->body, enc->request.bytes, size));
}

static bool is_full(const pyroscope_part *part)
{
    return window_row_count(part->win) >= MAX_SAMPLES ||
           pyroscope_part_bytes(part) >= MAX_PROFILE_BYTES;
}

/* Returns the sample types of the next Pyroscope profile after the type `previous`, if any. */
static sample_type_list next_profile(const window *win, int previous)
{
    sample_type_list all = window_types(win);
    sample_type_list found = {0};
    for (int i = 0; i < all.count; i++) {
        const char *name = SAMPLE_TYPES[all.ids[i]].pyroscope_profile;
        if (all.ids[i] > previous && name[0] != '\0' &&
            (found.count == 0 || strcmp(name, SAMPLE_TYPES[found.ids[0]].pyroscope_profile) == 0)) {
            found.ids[found.count++] = all.ids[i];
        }
    }
    return found;
}

/* Adds some rows to the part. Returns EAGAIN until it is full, or the rows run out. */
static int fill_part(pyroscope_destination *server, const window *win)
{
    push_encoder *enc = &server->encoding;
    /* The server keeps one profile per series and millisecond, so each part starts 1 ms later. */
    pyroscope_part_plan plan = {win, enc->types, MAX_SERIES_LABELS - server->label_count,
                                enc->parts_done * NS_PER_MS};
    if (enc->part.win == NULL && !pyroscope_part_open(&enc->part, plan)) {
        return ENOMEM;
    }
    for (int i = 0; enc->next_row < window_row_count(win) && !is_full(&enc->part); i++) {
        if (i == STEP_ROWS) {
            return EAGAIN;
        }
        sample_row row = window_row_at(win, enc->next_row++);
        pyroscope_part_add(&enc->part, &row);
    }
    return 0;
}

static int encode_part(pyroscope_destination *server)
{
    push_encoder *enc = &server->encoding;
    pprof_options options = {.module_names = server->base.module_names,
                             .max_depth = MAX_DEPTH,
                             .types = enc->types,
                             .portable_names = true};
    buffer profile = {0};
    int error = pprof_encode_step(&enc->encoder, enc->part.win, &options, &profile);
    if (error == 0) {
        size_t bytes = pyroscope_part_bytes(&enc->part);
        bool ok =
            (enc->request_bytes + bytes <= MAX_REQUEST_BYTES || end_request(enc)) &&
            append_series(server, SAMPLE_TYPES[enc->types.ids[0]].pyroscope_profile, &profile);
        enc->request_bytes += bytes;
        error = !ok ? ENOMEM : enc->body.size > MAX_BODY_BYTES ? EFBIG : 0;
    }
    buffer_free(&profile);
    return error;
}

static int step(pyroscope_destination *server, const window *win, buffer *body)
{
    push_encoder *enc = &server->encoding;
    if (enc->types.count == 0) {
        enc->types = next_profile(win, -1);
    }
    int error = enc->encoder == NULL ? fill_part(server, win) : 0;
    error = error == 0 ? encode_part(server) : error;
    if (error != 0) {
        return error;
    }
    pyroscope_part_close(&enc->part);
    if (enc->next_row < window_row_count(win)) {
        enc->parts_done++;
        return EAGAIN;
    }
    enc->parts_done = 0;
    enc->next_row = 0;
    enc->types = next_profile(win, enc->types.ids[enc->types.count - 1]);
    if (enc->types.count > 0) {
        return EAGAIN;
    }
    if (!end_request(enc)) {
        return ENOMEM;
    }
    *body = buffer_take(&enc->body);
    return 0;
}

static void end_encoding(pyroscope_destination *server)
{
    push_encoder *enc = &server->encoding;
    pprof_encoder_free(enc->encoder);
    pyroscope_part_close(&enc->part);
    buffer_free(&enc->request);
    buffer_free(&enc->body);
    *enc = (push_encoder){0};
}

static int pyroscope_encode(destination *self, const window *win, const delivery_stats *so_far,
                            buffer *body)
{
    (void)so_far;
    pyroscope_destination *server = (pyroscope_destination *)self;
    int error = step(server, win, body);
    if (error != EAGAIN) {
        end_encoding(server);
    }
    return error;
}

/* A delivered request is removed from the body, so that a retry does not send it twice. */
static attempt_state pyroscope_send(destination *self, buffer *body, attempt_details *details)
{
    size_t size;
    memcpy(&size, body->bytes, sizeof size);
    attempt_state state = http_post(self->client, body->bytes + sizeof size, size, details);
    size_t taken = sizeof size + size;
    if (state != ATTEMPT_DELIVERED || taken == body->size) {
        return state;
    }
    body->size -= taken;
    memmove(body->bytes, body->bytes + taken, body->size);
    return ATTEMPT_PROGRESSING;
}

static void pyroscope_close(destination *self)
{
    pyroscope_destination *server = (pyroscope_destination *)self;
    end_encoding(server);
    buffer_free(&server->label_strings);
}

static int pyroscope_open(destination *self, const exporter_config *config)
{
    pyroscope_destination *server = (pyroscope_destination *)self;
    string_list given = config->pyroscope.labels;
    if (!buffer_append(&server->label_strings, given.bytes, given.size)) {
        return ENOMEM;
    }
    /* Without this label, the server treats allocations as running totals, as Go's are. */
    server->labels[1] = label_pair("__delta__", "false");
    server->label_count = 2;
    string_list rest = buffer_text(&server->label_strings);
    while (rest.size > 0 && server->label_count < MAX_GIVEN_LABELS + 2) {
        const char *name = string_list_take(&rest);
        server->labels[server->label_count++] = label_pair(name, string_list_take(&rest));
    }
    const char *headers[] = {"Content-Type: application/proto", "Connect-Protocol-Version: 1",
                             NULL};
    http_target target = {&config->pyroscope.route, "/push.v1.PusherService/Push", headers,
                          http_classify_by_status};
    return destination_open_http(self, "Pyroscope", config, &target);
}

const destination_kind PYROSCOPE_DESTINATION = {sizeof(pyroscope_destination), pyroscope_open,
                                                pyroscope_encode, pyroscope_send, pyroscope_close};
