/* stats.h: what became of the windows that were submitted to an exporter. */
#pragma once

#include <stdint.h>

enum {
    EXPORT_ERROR_BYTES = 768
};

/* Each window counts once per destination, and ends up in exactly one of the three counters. */
typedef struct {
    uint64_t ok;
    uint64_t failed;  /* refused for good, or out of attempts */
    uint64_t dropped; /* evicted from a full queue, or still undelivered at stop */
    char last_error[EXPORT_ERROR_BYTES];
} exporter_stats;
