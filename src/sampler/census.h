/* census.h: what a running sampler knows, and a new one could not find out: which greenlets exist,
 * and how long each thread and task has stood where it is.
 *
 * Ownership: the caller owns it. It refers to nothing of the sampler that it was taken from.
 * Threads:   it is taken on that sampler's thread, and may then be read and freed on any.
 * Fork:      the child abandons it.
 * Limits:    32 bytes for each thread, and 16 for each task. Taking it reads no memory of the
 * interpreter's.
 */
#pragma once

#include "base/buffer.h"

typedef struct census census;
struct sampler_tables;

census *census_take(const struct sampler_tables *tables); /* NULL when out of memory */
void census_free(census *known);                          /* accepts NULL */

void census_list_greenlets(const census *known, buffer *refs); /* appends each task_ref */

/* Dates back the threads and tasks that a new sampler has found. */
void census_apply_ages(const census *known, const struct sampler_tables *tables);
