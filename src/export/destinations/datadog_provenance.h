/* datadog_provenance.h: Datadog's code-provenance.json, which says what files belong to which
 * library.
 *
 * It is read from the metadata of the installed distributions, once, on an blocking_call.
 *
 * Ownership: the sources are copied. Every call accepts NULL, for which there is no file.
 * Threads:   one at a time on the caller's side.
 * Fork:      _rest() before. The child leaves it alone.
 * Limits:    8 MiB of each file is read, and the list ends at 1 MiB. Names and paths in the
 *            metadata that are not ASCII are left out.
 */
#pragma once

#include "base/buffer.h"
#include "export/config.h"

typedef struct provenance provenance;

provenance *provenance_new(const code_sources *sources); /* NULL if it is off, or out of memory */
void provenance_free(provenance *self);

void provenance_start(provenance *self); /* may be repeated */
void provenance_rest(provenance *self);

/* Whether the search is under way, and began less than `patience_ns` ago. */
bool provenance_is_due_within(provenance *self, int64_t patience_ns);

const buffer *provenance_file(provenance *self); /* gzipped; NULL until it is ready */
