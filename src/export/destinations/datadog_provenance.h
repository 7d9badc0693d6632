/* datadog_provenance.h: Datadog's code-provenance.json, which maps files to libraries.
 *
 * It is built once, by a blocking call that scans the installed distributions, and follows the
 * rules of blocking_call.h. No distribution is added once the JSON has reached 1 MiB.
 *
 * blocking_call_wait(), as at a fork, suspends the scan after the distribution that it is reading.
 * The next _start() resumes it.
 */
#pragma once

#include "base/blocking_call.h"
#include "base/buffer.h"
#include "export/destinations/config.h"

/* Copies the sources. NULL if provenance is off, or out of memory; the other calls accept that. */
blocking_call *provenance_new(const code_sources *sources);
void provenance_start(blocking_call *scan);         /* may be repeated */
const buffer *provenance_file(blocking_call *scan); /* gzipped; NULL until it is ready */
