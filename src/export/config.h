/* config.h: where windows go, and what is said about them there.
 *
 * Ownership: every string is borrowed, and is copied by whoever keeps it.
 * Threads:   plain data. It holds all that comes from the environment, which no thread of ours may
 *            read: getenv() can crash while the application calls setenv().
 * Fork:      a child makes its own.
 * Limits:    the caller has checked the text. No header holds a line break.
 */
#pragma once

#include "base/text.h"

#include <stdint.h>

/* Strings laid end to end, each with its NUL. A list of pairs alternates keys and values. */
typedef text string_list;

/* Takes the first string off the list. NULL if there is none. */
static inline const char *string_list_take(string_list *list)
{
    const char *first = list->size > 0 ? list->bytes : NULL;
    if (first != NULL) {
        size_t size = strlen(first) + 1;
        *list = (string_list){first + size, list->size - size};
    }
    return first;
}

/* With neither, libcurl's own choice stands. */
typedef struct {
    const char *file;
    const char *folder;
} authorities;

/* A NULL `url` turns the destination off. All but `shown` is optional. */
typedef struct {
    const char *url;
    const char *shown; /* the address in messages */
    const char *host;  /* the name to look up, which may be the proxy's; NULL for an address */
    int port;
    const char *unix_socket;
    const char *proxy;
    authorities trusted;
    authorities trusted_for_proxy;
    const char *client_certificate;
    const char *client_key;
    string_list headers; /* "Name: value" */
    string_list secrets; /* what a message may not repeat from a reply */
    int64_t timeout_ns;  /* for one request; 0 for that of the exporter */
} http_route;

typedef struct {
    const char *stdlib; /* its folder; NULL turns code provenance off */
    const char *python_version;
    string_list frozen_modules; /* their names */
    string_list folders;        /* where distributions are installed */
    const char *main_package;   /* the one that is the application's own code, or NULL */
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
    const char *version;    /* ours */
    int64_t timeout_ns;     /* for one attempt, and for a flush */
    int64_t first_retry_ns; /* the mean wait after a first failure; 0 for half a second */
    bool module_names;      /* for uploads; a file always holds both names */
} exporter_config;

static inline bool exporter_config_uploads(const exporter_config *config)
{
    return config->datadog.route.url != NULL || config->otlp.route.url != NULL ||
           config->pyroscope.route.url != NULL;
}
