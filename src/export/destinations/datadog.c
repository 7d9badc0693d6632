/* datadog.c: the destination that posts to a Datadog Agent: a multipart form of event.json, which
 * describes the window, profile.pprof and code-provenance.json. */
#include "export/destinations/datadog_provenance.h"
#include "export/destinations/http_destination.h"
#include "export/encode/json.h"
#include "os/clock.h"
#include "os/error.h"
#include "profile/window_read.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_DEPTH = 600, /* the most locations that the backend takes in a sample */
    HEADER_BYTES = 128,
    BOUNDARY_BYTES = 33,
};

typedef struct {
    http_destination http;
    bool module_names;
    char *tags;
    buffer fixed_fields; /* of event.json: the last ones, which never change */
    char boundary[BOUNDARY_BYTES];
    provenance *code; /* or NULL */
    int64_t code_patience_ns;
    pprof_encoder *encoder;
    buffer request; /* of the attempt under way */
} datadog_destination;

static int days_in_month(int year, int month)
{
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return days[month] + (month == 1 && is_leap);
}

/* Not gmtime_r(): it takes a lock, which the child of a fork from C could inherit held. */
static bool put_time(buffer *out, const char *key, int64_t unix_ns)
{
    const int seconds_a_day = 24 * 3600;
    int second = (int)(unix_ns / NS_PER_S % seconds_a_day);
    int day = (int)(unix_ns / NS_PER_S / seconds_a_day);
    int month = 1970 * 12;
    for (; day >= days_in_month(month / 12, month % 12); month++) {
        day -= days_in_month(month / 12, month % 12);
    }
    return put(out, "\"%s\":\"%04d-%02d-%02dT%02d:%02d:%02d.%09" PRId64 "Z\",", key, month / 12,
               (month % 12) + 1, day + 1, second / 3600, second / 60 % 60, second % 60,
               unix_ns % NS_PER_S);
}

static bool put_count(buffer *out, const char *key, uint64_t count)
{
    return put(out, "\"%s\":%" PRIu64 ",", key, count);
}

static bool put_diagnostics(buffer *out, const window *win, const exporter_stats *so_far)
{
    const window_summary *summary = window_summary_of(win);
    window_losses lost = window_lost(win);
    /* In integers, because %f would follow the application's locale. */
    int64_t millihertz =
        summary->periods[GROUP_TIME] > 0 ? 1000 * NS_PER_S / summary->periods[GROUP_TIME] : 0;
    return put(out, "\"internal\":{") && put_count(out, "ticks", summary->ticks) &&
           put_count(out, "sample_count", window_row_count(win)) &&
           put_count(out, "sampler_cpu_ns", (uint64_t)summary->sampler_cpu_ns) &&
           put_count(out, "unreadable", summary->unreadable) &&
           put_count(out, "lost_stacks", lost.stacks) &&
           put_count(out, "lost_labels", lost.labels) &&
           put_count(out, "lost_timestamps", lost.timestamps) &&
           put_count(out, "uploads_failed", so_far->failed) &&
           put_count(out, "uploads_dropped", so_far->dropped) &&
           put(out, "\"rate\":%" PRId64 ".%03" PRId64 "},", millihertz / 1000, millihertz % 1000);
}

static bool put_endpoint_counts(buffer *out, const window *win)
{
    uint32_t count = window_endpoint_count(win);
    bool ok = put(out, ",\"endpoint_counts\":%s", count > 0 ? "{" : "null,");
    for (uint32_t i = 0; ok && i < count; i++) {
        uint64_t requests;
        ok = put_json_string(out, window_endpoint_at(win, i, &requests)) &&
             put(out, ":%" PRIu64 "%s", requests, i + 1 < count ? "," : "},");
    }
    return ok;
}

/* A tracer that is imported after we start has its own name for the process, which its spans carry.
 */
static void adopt_runtime_id(char *tags, const uint64_t id[2])
{
    enum {
        DIGITS = 32
    };
    const text key = TEXT(",runtime-id:");
    char *tag = strstr(tags, key.bytes);
    if ((id[0] != 0 || id[1] != 0) && tag != NULL && strcspn(tag + key.size, ",") == DIGITS) {
        char digits[DIGITS + 1];
        snprintf(digits, sizeof digits, "%016" PRIx64 "%016" PRIx64, id[0], id[1]);
        memcpy(tag + key.size, digits, DIGITS); /* NOLINT(bugprone-not-null-terminated-result) */
    }
}

static bool put_fixed_fields(buffer *out, const exporter_config *config)
{
    const char *process_tags = config->datadog.process_tags;
    const char *settings = config->datadog.settings != NULL ? config->datadog.settings : "{}";
    return put(out, "\"process_tags\":") &&
           (process_tags != NULL ? put_json_string(out, text_of(process_tags))
                                 : put(out, "null")) &&
           put(out, ",\"info\":{\"profiler\":{\"name\":\"ddprof-native\",\"version\":") &&
           put_json_string(out, text_of(config->version)) && put(out, ",\"settings\":") &&
           buffer_append(out, settings, strlen(settings)) && put(out, "}}}");
}

/* All of event.json after its list of attachments. */
static bool put_event_tail(buffer *out, const datadog_destination *agent, const window *win,
                           const exporter_stats *so_far)
{
    const window_summary *summary = window_summary_of(win);
    return put_time(out, "start", summary->start_unix_ns) &&
           put_time(out, "end", summary->start_unix_ns + summary->duration_ns) &&
           put(out, "\"tags_profiler\":") && put_json_string(out, text_of(agent->tags)) &&
           put_endpoint_counts(out, win) && put_diagnostics(out, win, so_far) &&
           buffer_append(out, agent->fixed_fields.bytes, agent->fixed_fields.size);
}

/* libcurl's own form builder would start the TLS library's random generator for a boundary. */
static bool put_part_header(buffer *out, const char *boundary, const char *name,
                            const char *filename, const char *type)
{
    return put(out,
               "--%s\r\nContent-Disposition: form-data; name=\"%s\"; filename=\"%s\"\r\n"
               "Content-Type: %s\r\n\r\n",
               boundary, name, filename, type);
}

static bool put_attachment(buffer *out, const char *boundary, const char *name, const buffer *file)
{
    return put(out, "\r\n") &&
           put_part_header(out, boundary, name, name, "application/octet-stream") &&
           buffer_append(out, file->bytes, file->size);
}

/* The body is the middle of the form. Its two ends depend on whether code provenance is ready,
 * which encoding may not wait for: the other destinations would wait too. */
static int datadog_encode(destination *self, const window *win, const exporter_stats *so_far,
                          buffer *body)
{
    datadog_destination *agent = (datadog_destination *)self;
    provenance_start(agent->code);
    pprof_options options = {.module_names = agent->module_names,
                             .max_depth = MAX_DEPTH,
                             .dropped_windows = so_far->dropped};
    buffer profile = {0};
    int error = pprof_encode_step(&agent->encoder, win, &options, &profile);
    if (error == 0) {
        adopt_runtime_id(agent->tags, window_summary_of(win)->runtime_id);
        bool ok = put_event_tail(body, agent, win, so_far) &&
                  put_attachment(body, agent->boundary, "profile.pprof", &profile);
        error = ok ? 0 : ENOMEM;
    }
    buffer_free(&profile);
    return error;
}

static bool complete_form(datadog_destination *agent, const buffer *middle)
{
    buffer *out = &agent->request;
    const buffer *code = provenance_file(agent->code);
    return put_part_header(out, agent->boundary, "event", "event.json", "application/json") &&
           put(out,
               "{\"version\":\"4\",\"family\":\"python\",\"attachments\":[\"profile.pprof\"%s],",
               code != NULL ? ",\"code-provenance.json\"" : "") &&
           buffer_append(out, middle->bytes, middle->size) &&
           (code == NULL || put_attachment(out, agent->boundary, "code-provenance.json", code)) &&
           put(out, "\r\n--%s--\r\n", agent->boundary);
}

static attempt_state datadog_send(destination *self, buffer *body, attempt_notes *notes)
{
    datadog_destination *agent = (datadog_destination *)self;
    buffer *request = &agent->request;
    if (request->size == 0 && provenance_is_due_within(agent->code, agent->code_patience_ns)) {
        return ATTEMPT_WAITING;
    }
    attempt_state state = ATTEMPT_FAILED;
    if (request->size > 0 || complete_form(agent, body)) {
        state = http_post(agent->http.client, request->bytes, request->size, notes);
    } else {
        describe_errno(ENOMEM, notes->cause, sizeof notes->cause);
    }
    if (state != ATTEMPT_MOVING && state != ATTEMPT_WAITING) {
        buffer_free(request);
    }
    return state;
}

static void datadog_rest(destination *self)
{
    datadog_destination *agent = (datadog_destination *)self;
    provenance_rest(agent->code);
    http_client_rest(agent->http.client);
}

static void datadog_destroy(destination *self)
{
    datadog_destination *agent = (datadog_destination *)self;
    http_client_free(agent->http.client);
    provenance_free(agent->code);
    pprof_encoder_free(agent->encoder);
    buffer_free(&agent->request);
    buffer_free(&agent->fixed_fields);
    free(agent->tags);
    free(agent);
}

static bool open_route(datadog_destination *agent, const exporter_config *config)
{
    char type[HEADER_BYTES];
    char origin_version[HEADER_BYTES];
    snprintf(type, sizeof type, "Content-Type: multipart/form-data; boundary=%s", agent->boundary);
    snprintf(origin_version, sizeof origin_version, "DD-EVP-ORIGIN-VERSION: %s", config->version);
    const char *headers[] = {type, "DD-EVP-ORIGIN: ddprof-native", origin_version, NULL};
    http_target target = {&config->datadog.route, "/profiling/v1/input", headers,
                          http_judge_plainly};
    return http_destination_open(&agent->http, "the Datadog Agent", config, &target);
}

int datadog_destination_new(const exporter_config *config, destination **out)
{
    datadog_destination *agent = calloc(1, sizeof *agent);
    if (agent == NULL) {
        return ENOMEM;
    }
    destination *base = &agent->http.base;
    snprintf(agent->boundary, sizeof agent->boundary, "%016" PRIx64 "%016" PRIx64,
             destination_unique_bits(), destination_unique_bits());
    agent->module_names = config->module_names;
    agent->tags = strdup(config->datadog.tags != NULL ? config->datadog.tags : "");
    agent->code = provenance_new(&config->datadog.code);
    agent->code_patience_ns = config->timeout_ns / 10; /* a last flush must still get through */
    if (agent->tags == NULL || !put_fixed_fields(&agent->fixed_fields, config) ||
        !open_route(agent, config)) {
        datadog_destroy(base);
        return ENOMEM;
    }
    base->encode = datadog_encode;
    base->send = datadog_send;
    base->rest = datadog_rest;
    base->destroy = datadog_destroy;
    *out = base;
    return 0;
}
