/* pyroscope.c: the destination that uses Pyroscope's push API, with a pprof for each of its kinds
 * of profile. A long window is sent as several slices of time, and a profile beyond the server's
 * default limits as several parts. The server adds them up again. */
#include "base/unique_bits.h"
#include "export/destinations/destination.h"
#include "export/destinations/pyroscope_sender.h"
#include "export/destinations/pyroscope_slices.h"
#include "export/destinations/pyroscope_split.h"
#include "export/destinations/pyroscope_version.h"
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
    MAX_PROFILE_BYTES = 1500000, /* with the sample that crosses it, within the server's burst */
    MAX_BODY_BYTES = 64 << 20,
    STEP_ROWS = 256,
};

typedef struct {
    bool has_begun;
    int slice;
    sample_type_list types; /* of the profile that is being written */
    size_t next_row;
    int64_t parts_done; /* of that profile */
    pyroscope_part part;
    pprof_encoder *encoder; /* set once the part is full */
    buffer body;
} push_encoder;

typedef struct {
    destination base;
    buffer label_strings;
    Pyroscope__LabelPair labels[MAX_GIVEN_LABELS + 2]; /* __name__, __delta__, and the user's */
    size_t label_count;
    push_encoder encoding; /* all zeros between windows */
    pyroscope_sender sender;
    pyroscope_version version;
} pyroscope_destination;

static Pyroscope__LabelPair label_pair(const char *name, const char *value)
{
    return (Pyroscope__LabelPair){MESSAGE(pyroscope__label_pair), .name = (char *)name,
                                  .value = (char *)value};
}

/* The last four bytes of a gzip stream hold it. */
static size_t size_before_compression(const buffer *gzip)
{
    const uint8_t *last = gzip->bytes + gzip->size - 4;
    return last[0] | ((size_t)last[1] << 8) | ((size_t)last[2] << 16) | ((size_t)last[3] << 24);
}

static bool append_series(pyroscope_destination *server, const char *name, const buffer *pprof)
{
    pyroscope_profile profile = {.cost = size_before_compression(pprof)};
    uint64_t high = unique_bits();
    uint64_t low = unique_bits();
    snprintf(profile.id, sizeof profile.id,
             "%08" PRIx64 "-%04" PRIx64 "-4%03" PRIx64 "-8%03" PRIx64 "-%012" PRIx64, high >> 32,
             (high >> 16) & 0xFFFF, high & 0xFFF, low >> 52, low & 0xFFFFFFFFFFFF);
    Pyroscope__RawSample raw = {MESSAGE(pyroscope__raw_sample), .id = profile.id};
    raw.raw_profile = protobuf_bytes(buffer_text(pprof));

    server->labels[0] = label_pair("__name__", name);
    Pyroscope__LabelPair *labels[MAX_GIVEN_LABELS + 2];
    for (size_t i = 0; i < server->label_count; i++) {
        labels[i] = &server->labels[i];
        profile.cost += strlen(labels[i]->name) + strlen(labels[i]->value);
    }
    Pyroscope__Series series = {MESSAGE(pyroscope__series), .n_labels = server->label_count,
                                .labels = labels, ONE(samples, &raw)};
    Pyroscope__PushRequest piece = {MESSAGE(pyroscope__push_request), ONE(series, &series)};
    buffer packed = {0};
    bool ok = protobuf_append(&packed, &piece.base);
    profile.size = packed.size;
    ok = ok && pyroscope_body_append(&server->encoding.body, &profile, packed.bytes);
    buffer_free(&packed);
    return ok;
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
    int64_t offset_ns = pyroscope_slice_offset_ns(win, enc->slice);
    pyroscope_part_plan plan = {
        .source = win,
        .types = enc->types,
        .has_trace_ids = server->version.takes_trace_ids,
        .max_labels = MAX_SERIES_LABELS - server->label_count,
        /* The server keeps one profile per series and millisecond, so each part starts later. */
        .delay_ns = offset_ns + (enc->parts_done * NS_PER_MS),
        .duration_ns = pyroscope_slice_offset_ns(win, enc->slice + 1) - offset_ns,
    };
    if (enc->part.win == NULL && !pyroscope_part_open(&enc->part, plan)) {
        return ENOMEM;
    }
    for (int i = 0; enc->next_row < window_row_count(win) && !is_full(&enc->part); i++) {
        if (i == STEP_ROWS) {
            return EAGAIN;
        }
        sample_row row = pyroscope_slice_row(win, enc->slice, enc->next_row++);
        pyroscope_part_add(&enc->part, &row);
    }
    return 0;
}

static int encode_part(pyroscope_destination *server)
{
    push_encoder *enc = &server->encoding;
    if (window_row_count(enc->part.win) == 0 &&
        sample_group_is_occasional(SAMPLE_TYPES[enc->types.ids[0]].group)) {
        return 0;
    }
    pprof_options options = {.module_names = server->base.module_names,
                             .max_depth = MAX_DEPTH,
                             .types = enc->types,
                             .for_pyroscope = true};
    buffer profile = {0};
    int error = pprof_encode_step(&enc->encoder, enc->part.win, &options, &profile);
    if (error == 0) {
        bool ok =
            append_series(server, SAMPLE_TYPES[enc->types.ids[0]].pyroscope_profile, &profile);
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
    if (enc->types.count > 0 || ++enc->slice < pyroscope_slice_count(win)) {
        return EAGAIN;
    }
    *body = buffer_take(&enc->body);
    return 0;
}

static void end_encoding(pyroscope_destination *server)
{
    push_encoder *enc = &server->encoding;
    pprof_encoder_free(enc->encoder);
    pyroscope_part_close(&enc->part);
    buffer_free(&enc->body);
    *enc = (push_encoder){0};
}

static int pyroscope_encode(destination *self, const window *win, const delivery_stats *so_far,
                            buffer *body)
{
    (void)so_far;
    pyroscope_destination *server = (pyroscope_destination *)self;
    if (!server->encoding.has_begun &&
        !pyroscope_version_update(&server->version, self->query_client, win) && !self->is_hurried) {
        return EINPROGRESS;
    }
    server->encoding.has_begun = true;
    int error = step(server, win, body);
    if (error != EAGAIN) {
        end_encoding(server);
    }
    return error;
}

static attempt_state pyroscope_send(destination *self, buffer *body, attempt_details *details)
{
    pyroscope_destination *server = (pyroscope_destination *)self;
    return pyroscope_sender_step(&server->sender, self->client, body, details);
}

static void pyroscope_close(destination *self)
{
    pyroscope_destination *server = (pyroscope_destination *)self;
    end_encoding(server);
    pyroscope_sender_close(&server->sender);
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
    /* The last window waits for the answer, and must still have time to be sent. */
    http_target query = pyroscope_version_target(&config->pyroscope.route);
    self->query_client = http_client_new(&query, config->version, config->timeout_ns / 10);
    if (self->query_client == NULL) {
        return ENOMEM;
    }
    const char *headers[] = {"Content-Type: application/proto", "Connect-Protocol-Version: 1",
                             NULL};
    http_target target = {&config->pyroscope.route, "/push.v1.PusherService/Push", headers,
                          pyroscope_classify};
    return destination_open_http(self, "Pyroscope", config, &target);
}

const destination_kind PYROSCOPE_DESTINATION = {sizeof(pyroscope_destination), pyroscope_open,
                                                pyroscope_encode, pyroscope_send, pyroscope_close};
