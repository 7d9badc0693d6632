/* endpoints.h: numbers the endpoints that frameworks have routed to, and knows how slow each is.
 *
 * A request holds only the number, so a sampler has no string of the interpreter's to copy. A
 * tracer's names are not kept here, as they may be paths.
 *
 * Ownership: one table per process. A name stays for good.
 * Threads:   any, and nobody waits.
 * Fork:      still true in the child.
 * Limits:    MAX_ENDPOINTS names, each of ENDPOINT_BYTES. Any more share the name <other>.
 */
#pragma once

#include "base/text.h"

#include <stdint.h>

enum {
    ENDPOINT_BYTES = 232,
    MAX_ENDPOINTS = 4096,
    ENDPOINT_NONE = 0, /* its name is empty */
};

/* `name` is valid UTF-8 with no NUL. A longer one is cut between two characters. */
uint32_t endpoint_number(text name);
text endpoint_name(uint32_t number); /* accepts any number, as it may come from a torn read */

/* How long a request must last to outlast about nine in ten of the endpoint's. ENDPOINT_NONE goes
 * by all requests, and so does an endpoint of which none has ended. */
int64_t endpoint_slow_after_ns(uint32_t number);
void endpoint_note_duration(uint32_t number, int64_t duration_ns);
