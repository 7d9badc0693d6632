/* config.h: the exporter's destinations, and the metadata that is sent with each profile.
 *
 * Ownership: every string is borrowed, and is copied by whoever keeps it.
 * Threads:   plain data. It holds every value that comes from the environment, which our threads
 *            must not read: getenv() can crash while the application calls setenv().
 * Fork:      a child makes its own.
 * Limits:    the caller has checked the text, so no HTTP header contains a line break.
 */
#pragma once

#include "export/destinations/config.h"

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
