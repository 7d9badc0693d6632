/* config.h: each destination's part of the exporter's configuration, which has the same rules. */
#pragma once

#include "export/http/route.h"

typedef struct {
    const char *version;
    int64_t timeout_ns;
    bool module_names;
} common_config;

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
