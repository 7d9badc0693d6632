/* datadog.c: the destination that posts to a Datadog Agent: a multipart form of event.json, which
 * describes the window, profile.pprof and code-provenance.json. */
#include "base/json.h"
#include "base/private_heap.h"
#include "base/unique_bits.h"
#include "export/destinations/datadog_provenance.h"
#include "export/destinations/destination.h"
#include "os/clock.h"
#include "os/error.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    MAX_DEPTH = 600, /* the most locations that the backend takes in a sample */
    HEADER_BYTES = 128,
    BOUNDARY_BYTES = 33,
    ID_DIGITS = 32,
};

typedef struct {
    destination base; /* its `call` is the scan for code provenance */
    char *tags;
    buffer fixed_fields; /* the last fields of event.json, which never change */
    char boundary[BOUNDARY_BYTES];
    int64_t provenance_max_wait_ns;
    buffer request; /* of the attempt under way */
} datadog_destination;

static int days_in_month(int year, int month)
{
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return days[month] + (month == 1 && is_leap);
}

/* Not gmtime_r(): it takes a lock, which the child of a fork from C could inherit held. */
static bool append_time(buffer *out, const char *key, int64_t unix_ns)
{
    const int seconds_a_day = 24 * 3600;
    int second = (int)(unix_ns / NS_PER_S % seconds_a_day);
    int day = (int)(unix_ns / NS_PER_S / seconds_a_day);
    int month = 1970 * 12;
    for (; day >= days_in_month(month / 12, month % 12); month++) {
        day -= days_in_month(month / 12, month % 12);
    }
    return buffer_printf(out, "\"%s\":\"%04d-%02d-%02dT%02d:%02d:%02d.%09" PRId64 "Z\",", key,
                         month / 12, (month % 12) + 1, day + 1, second / 3600, second / 60 % 60,
                         second % 60, unix_ns % NS_PER_S);
}

static bool append_count(buffer *out, const char *key, uint64_t count)
{
    return buffer_printf(out, "\"%s\":%" PRIu64 ",", key, count);
}

static bool append_diagnostics(buffer *out, const window *win, const delivery_stats *so_far)
{
    const window_summary *summary = window_summary_of(win);
    window_losses lost = window_lost(win);
    /* In integers, because %f would follow the application's locale. */
    int64_t millihertz =
        summary->periods[GROUP_TIME] > 0 ? 1000 * NS_PER_S / summary->periods[GROUP_TIME] : 0;
    return buffer_printf(out, "\"internal\":{") && append_count(out, "ticks", summary->ticks) &&
           append_count(out, "sample_count", window_time_row_count(win)) &&
           append_count(out, "sampler_cpu_ns", (uint64_t)summary->sampler_cpu_ns) &&
           append_count(out, "unreadable", summary->unreadable) &&
           append_count(out, "lost_stacks", lost.stacks) &&
           append_count(out, "lost_labels", lost.labels) &&
           append_count(out, "lost_identities", lost.identities) &&
           append_count(out, "lost_timestamps", lost.timestamps) &&
           append_count(out, "uploads_failed", so_far->failed) &&
           append_count(out, "uploads_dropped", so_far->dropped) &&
           buffer_printf(out, "\"rate\":%" PRId64 ".%03" PRId64 "},", millihertz / 1000,
                         millihertz % 1000);
}

static bool append_endpoint_counts(buffer *out, const window *win)
{
    uint32_t count = latencies_count(window_requests(win));
    bool ok = buffer_printf(out, ",\"endpoint_counts\":%s", count > 0 ? "{" : "null,");
    for (uint32_t i = 0; ok && i < count; i++) {
        text endpoint;
        uint64_t requests = latencies_at(window_requests(win), i, &endpoint)->count;
        ok = json_append_string(out, endpoint) &&
             buffer_printf(out, ":%" PRIu64 "%s", requests, i + 1 < count ? "," : "},");
    }
    return ok;
}

/* A tracer that is imported after we start has its own runtime id, which the tags must match. */
static void adopt_runtime_id(char *tags, const uint64_t id[2])
{
    const text key = TEXT(",runtime-id:");
    char *tag = strstr(tags, key.bytes);
    if ((id[0] != 0 || id[1] != 0) && tag != NULL && strcspn(tag + key.size, ",") == ID_DIGITS) {
        char digits[ID_DIGITS + 1];
        snprintf(digits, sizeof digits, "%016" PRIx64 "%016" PRIx64, id[0], id[1]);
        memcpy(tag + key.size, digits, ID_DIGITS); /* NOLINT(bugprone-not-null-terminated-result) */
    }
}

static bool append_fixed_fields(buffer *out, const exporter_config *config)
{
    const char *process_tags = config->datadog.process_tags;
    const char *settings = config->datadog.settings != NULL ? config->datadog.settings : "{}";
    return buffer_printf(out, "\"process_tags\":") &&
           (process_tags != NULL ? json_append_string(out, text_of(process_tags))
                                 : buffer_printf(out, "null")) &&
           buffer_printf(out, ",\"info\":{\"profiler\":{\"name\":\"ddprof-native\",\"version\":") &&
           json_append_string(out, text_of(config->version)) &&
           buffer_printf(out, ",\"settings\":") && buffer_append(out, settings, strlen(settings)) &&
           buffer_printf(out, "}}}");
}

/* All of event.json after its list of attachments. */
static bool append_event_tail(buffer *out, const datadog_destination *agent, const window *win,
                              const delivery_stats *so_far)
{
    const window_summary *summary = window_summary_of(win);
    return append_time(out, "start", summary->start_unix_ns) &&
           append_time(out, "end", summary->start_unix_ns + summary->duration_ns) &&
           buffer_printf(out, "\"tags_profiler\":") &&
           json_append_string(out, text_of(agent->tags)) && append_endpoint_counts(out, win) &&
           append_diagnostics(out, win, so_far) &&
           buffer_append(out, agent->fixed_fields.bytes, agent->fixed_fields.size);
}

/* libcurl's own form builder would start the TLS library's random generator for a boundary. */
static bool append_part_header(buffer *out, const char *boundary, const char *name,
                               const char *filename, const char *type)
{
    return buffer_printf(out,
                         "--%s\r\nContent-Disposition: form-data; name=\"%s\"; filename=\"%s\"\r\n"
                         "Content-Type: %s\r\n\r\n",
                         boundary, name, filename, type);
}

static bool append_attachment(buffer *out, const char *boundary, const char *name,
                              const buffer *file)
{
    return buffer_printf(out, "\r\n") &&
           append_part_header(out, boundary, name, name, "application/octet-stream") &&
           buffer_append(out, file->bytes, file->size);
}

/* The body is the middle of the form. Its start and end depend on whether code provenance is ready.
 * Encoding must not wait for that, because it would hold up the other destinations. */
static int datadog_encode(destination *self, const window *win, const delivery_stats *so_far,
                          buffer *body)
{
    datadog_destination *agent = (datadog_destination *)self;
    provenance_start(self->call);
    pprof_options options = {.module_names = self->module_names,
                             .max_depth = MAX_DEPTH,
                             .dropped_windows = so_far->dropped};
    buffer profile = {0};
    int error = pprof_encode_step(&self->encoder, win, &options, &profile);
    if (error == 0) {
        adopt_runtime_id(agent->tags, window_summary_of(win)->runtime_id);
        bool ok = append_event_tail(body, agent, win, so_far) &&
                  append_attachment(body, agent->boundary, "profile.pprof", &profile);
        error = ok ? 0 : ENOMEM;
    }
    buffer_free(&profile);
    return error;
}

static bool complete_form(datadog_destination *agent, const buffer *middle)
{
    buffer *out = &agent->request;
    const buffer *code = provenance_file(agent->base.call);
    return append_part_header(out, agent->boundary, "event", "event.json", "application/json") &&
           buffer_printf(
               out,
               "{\"version\":\"4\",\"family\":\"python\",\"attachments\":[\"profile.pprof\"%s],",
               code != NULL ? ",\"code-provenance.json\"" : "") &&
           buffer_append(out, middle->bytes, middle->size) &&
           (code == NULL ||
            append_attachment(out, agent->boundary, "code-provenance.json", code)) &&
           buffer_printf(out, "\r\n--%s--\r\n", agent->boundary);
}

static attempt_state datadog_send(destination *self, buffer *body, attempt_details *details)
{
    datadog_destination *agent = (datadog_destination *)self;
    buffer *request = &agent->request;
    provenance_start(self->call); /* a fork may have suspended it */
    if (request->size == 0 && self->call != NULL && !blocking_call_is_done(self->call) &&
        clock_monotonic_ns() - self->call->started_ns < agent->provenance_max_wait_ns) {
        return ATTEMPT_WAITING;
    }
    attempt_state state = ATTEMPT_FAILED;
    if (request->size > 0 || complete_form(agent, body)) {
        state = http_post(self->client, request->bytes, request->size, details);
    } else {
        describe_errno(ENOMEM, details->cause, sizeof details->cause);
    }
    if (attempt_is_over(state)) {
        buffer_free(request);
    }
    return state;
}

static void datadog_close(destination *self)
{
    datadog_destination *agent = (datadog_destination *)self;
    buffer_free(&agent->request);
    buffer_free(&agent->fixed_fields);
    private_free(agent->tags);
}

static int datadog_open(destination *self, const exporter_config *config)
{
    datadog_destination *agent = (datadog_destination *)self;
    snprintf(agent->boundary, sizeof agent->boundary, "%016" PRIx64 "%016" PRIx64, unique_bits(),
             unique_bits());
    agent->tags = private_strdup(config->datadog.tags != NULL ? config->datadog.tags : "");
    self->call = provenance_new(&config->datadog.code);
    agent->provenance_max_wait_ns = config->timeout_ns / 10; /* leaves time for a final flush */
    if (agent->tags == NULL || !append_fixed_fields(&agent->fixed_fields, config)) {
        return ENOMEM;
    }
    char type[HEADER_BYTES];
    char origin_version[HEADER_BYTES];
    snprintf(type, sizeof type, "Content-Type: multipart/form-data; boundary=%s", agent->boundary);
    snprintf(origin_version, sizeof origin_version, "DD-EVP-ORIGIN-VERSION: %s", config->version);
    const char *headers[] = {type, "DD-EVP-ORIGIN: ddprof-native", origin_version, NULL};
    http_target target = {&config->datadog.route, "/profiling/v1/input", headers,
                          http_classify_by_status};
    return destination_open_http(self, "the Datadog Agent", config, &target);
}

const destination_kind DATADOG_DESTINATION = {sizeof(datadog_destination), datadog_open,
                                              datadog_encode, datadog_send, datadog_close};
