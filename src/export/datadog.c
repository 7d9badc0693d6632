/* datadog.c: the destination that posts to a Datadog Agent: a multipart form of event.json, which
 * describes the window, and profile.pprof. */
#include "export/destination.h"

#include "base/clock.h"
#include "base/hash.h"
#include "export/http.h"
#include "profile/window_read.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_DEPTH = 600, /* the most locations that the backend takes in a sample */
    LINE_BYTES = 512,
    BOUNDARY_BYTES = 33,
    VERSION_BYTES = 64,
};

typedef struct {
    destination base;
    http_client *client;
    char *tags;
    char version[VERSION_BYTES];
    char boundary[BOUNDARY_BYTES];
} datadog_destination;

/* False when out of memory, or if the result is longer than LINE_BYTES. */
__attribute__((format(printf, 2, 3))) static bool put(buffer *out, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return size >= 0 && size < LINE_BYTES && buffer_append(out, line, (size_t)size);
}

static bool put_json_string(buffer *out, text string)
{
    bool ok = put(out, "\"");
    for (size_t i = 0; ok && i < string.size; i++) {
        unsigned char next = (unsigned char)string.bytes[i];
        if (next == '"' || next == '\\') {
            ok = put(out, "\\%c", next);
        } else if (next < ' ') {
            ok = put(out, "\\u%04x", next);
        } else {
            ok = buffer_append(out, &next, 1);
        }
    }
    return ok && put(out, "\"");
}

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
    int64_t millihertz = summary->period_ns > 0 ? 1000 * NS_PER_S / summary->period_ns : 0;
    return put(out, "\"internal\":{") && put_count(out, "ticks", summary->ticks) &&
           put_count(out, "sample_count", window_sample_count(win)) &&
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

static bool put_event(buffer *out, const datadog_destination *agent, const window *win,
                      const exporter_stats *so_far)
{
    const window_summary *summary = window_summary_of(win);
    return put(out, "{\"version\":\"4\",\"family\":\"python\",") &&
           put_time(out, "start", summary->start_unix_ns) &&
           put_time(out, "end", summary->start_unix_ns + summary->duration_ns) &&
           put(out, "\"attachments\":[\"profile.pprof\"],\"tags_profiler\":") &&
           put_json_string(out, text_of(agent->tags)) && put_endpoint_counts(out, win) &&
           put_diagnostics(out, win, so_far) &&
           put(out, "\"info\":{\"profiler\":{\"name\":\"ddprof-native\",\"version\":") &&
           put_json_string(out, text_of(agent->version)) && put(out, "}}}");
}

static bool put_part_header(buffer *out, const char *boundary, const char *name,
                            const char *filename, const char *type)
{
    return put(out,
               "--%s\r\nContent-Disposition: form-data; name=\"%s\"; filename=\"%s\"\r\n"
               "Content-Type: %s\r\n\r\n",
               boundary, name, filename, type);
}

/* libcurl's own form builder would start the TLS library's random generator for a boundary. */
static bool datadog_wrap(destination *self, const window *win, const exporter_stats *so_far,
                         buffer *body)
{
    const datadog_destination *agent = (datadog_destination *)self;
    adopt_runtime_id(agent->tags, window_summary_of(win)->runtime_id);
    buffer form = {0};
    bool ok = put_part_header(&form, agent->boundary, "event", "event.json", "application/json") &&
              put_event(&form, agent, win, so_far) && put(&form, "\r\n") &&
              put_part_header(&form, agent->boundary, "profile.pprof", "profile.pprof",
                              "application/octet-stream") &&
              buffer_append(&form, body->bytes, body->size) &&
              put(&form, "\r\n--%s--\r\n", agent->boundary);
    if (ok) {
        buffer_free(body);
        *body = buffer_take(&form);
    }
    buffer_free(&form);
    return ok;
}

static attempt_state datadog_send(destination *self, const buffer *body, char cause[CAUSE_BYTES])
{
    return http_post(((datadog_destination *)self)->client, body, cause);
}

static void datadog_abandon(destination *self)
{
    http_client_abandon(((datadog_destination *)self)->client);
}

static void datadog_destroy(destination *self)
{
    datadog_destination *agent = (datadog_destination *)self;
    http_client_free(agent->client);
    free(agent->tags);
    free(agent);
}

static http_client *new_client(const datadog_destination *agent, const exporter_config *config)
{
    char type[LINE_BYTES];
    char origin_version[LINE_BYTES];
    char user_agent[LINE_BYTES];
    snprintf(type, sizeof type, "Content-Type: multipart/form-data; boundary=%s", agent->boundary);
    snprintf(origin_version, sizeof origin_version, "DD-EVP-ORIGIN-VERSION: %s", agent->version);
    snprintf(user_agent, sizeof user_agent, "User-Agent: ddprof-native/%s", agent->version);
    const char *headers[] = {type, "DD-EVP-ORIGIN: ddprof-native", origin_version, user_agent,
                             NULL};
    char *url;
    if (asprintf(&url, "%s/profiling/v1/input", config->agent_url) < 0) {
        return NULL;
    }
    http_client *client = http_client_new(&(http_target){
        .url = url,
        .unix_socket = config->agent_socket,
        .headers = headers,
        .timeout_ns = config->timeout_ns,
    });
    free(url);
    return client;
}

static void set_name(destination *self, const exporter_config *config)
{
    char address[DESTINATION_NAME_BYTES - sizeof "the Datadog Agent at "];
    if (config->agent_socket != NULL) {
        snprintf(address, sizeof address, "unix://%s", config->agent_socket);
    } else {
        http_public_url(config->agent_url, address, sizeof address);
    }
    snprintf(self->name, sizeof self->name, "the Datadog Agent at %s", address);
}

int datadog_destination_new(const exporter_config *config, destination **out)
{
    datadog_destination *agent = calloc(1, sizeof *agent);
    if (agent == NULL) {
        return ENOMEM;
    }
    agent->base = (destination){
        .encoding = {.module_names = config->module_names, .max_depth = MAX_DEPTH},
        .wrap = datadog_wrap,
        .send = datadog_send,
        .abandon = datadog_abandon,
        .destroy = datadog_destroy,
    };
    set_name(&agent->base, config);
    snprintf(agent->version, sizeof agent->version, "%s",
             config->version != NULL ? config->version : "unknown");
    uint64_t noise = hash_mix((uintptr_t)agent, (uint64_t)clock_unix_ns());
    snprintf(agent->boundary, sizeof agent->boundary, "%016" PRIx64 "%016" PRIx64, noise,
             hash_mix(noise, (uint64_t)clock_monotonic_ns()));

    agent->tags = strdup(config->tags != NULL ? config->tags : "");
    agent->client = new_client(agent, config);
    if (agent->tags == NULL || agent->client == NULL) {
        datadog_destroy(&agent->base);
        return ENOMEM;
    }
    *out = &agent->base;
    return 0;
}
