/* config.h: the exporter's destinations, and the metadata that is sent with each profile.
 *
 * Ownership: every string is borrowed, and is copied by whoever keeps it.
 * Threads:   plain data. It holds every value that comes from the environment, which our threads
 *            must not read: getenv() can crash while the application calls setenv().
 * Fork:      a child makes its own.
 * Limits:    the caller has checked the text, so no HTTP header contains a line break.
 */
#pragma once

#include "export/http/route.h"

typedef struct {
    const char *stdlib; /* the standard library's folder; NULL turns code provenance off */
    const char *python_version;
    string_list frozen_modules; /* their names */
    string_list folders;        /* where distributions are installed */
    const char *main_package;   /* the distribution that is the application's own code, or NULL */
} code_sources;

typedef struct {
    http_route route;
    const char *tags; /* tags_profiler: key:value pairs joined by commas */
    const char *process_tags;
    const char *settings; /* a JSON object */
    code_sources code;
} datadog_config;

typedef struct {
    http_route route;
    string_list resource; /* pairs */
    bool is_compressed;
} otlp_config;

typedef struct {
    http_route route;
    string_list labels; /* pairs, at most 20, whose names Pyroscope accepts */
} pyroscope_config;

typedef struct {
    const char *output_prefix;
    const char *output_file; /* instead of a prefix: one file, which each window replaces */
    datadog_config datadog;
    otlp_config otlp;
    pyroscope_config pyroscope;
    const char *version;    /* of ddprof-native */
    int64_t timeout_ns;     /* for one attempt, and for a flush */
    int64_t first_retry_ns; /* the mean wait after a first failure; 0 for half a second */
    bool module_names;      /* for uploads; a file always holds both names */
} exporter_config;

static inline bool exporter_config_uploads(const exporter_config *config)
{
    return config->datadog.route.url != NULL || config->otlp.route.url != NULL ||
           config->pyroscope.route.url != NULL;
}
