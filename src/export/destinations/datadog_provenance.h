/* datadog_provenance.h: Datadog's code-provenance.json, which maps files to libraries.
 *
 * It is built once, by a blocking call that scans the installed distributions.
 *
 * Ownership: the sources are copied. Every call accepts NULL, for which there is no file.
 * Threads:   one at a time on the caller's side.
 * Fork:      call _join_thread() before. The child leaves it alone.
 * Limits:    no distribution is added once the JSON has reached 1 MiB.
 */
#pragma once

#include "base/buffer.h"
#include "export/destinations/config.h"

typedef struct provenance provenance;

provenance *provenance_new(const code_sources *sources); /* NULL if it is off, or out of memory */
void provenance_free(provenance *self);

void provenance_start(provenance *self); /* may be repeated */
void provenance_join_thread(provenance *self);

/* Whether the scan is under way, and began less than `max_wait_ns` ago. */
bool provenance_is_worth_waiting_for(provenance *self, int64_t max_wait_ns);

const buffer *provenance_file(provenance *self); /* gzipped; NULL until it is ready */
