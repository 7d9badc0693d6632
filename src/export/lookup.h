/* lookup.h: finds the addresses of a host, in the form that libcurl takes in place of its own
 * search.
 *
 * libcurl's resolver thread would let glibc read the environment, and cannot be waited for at a
 * fork.
 *
 * Ownership: the caller owns the lookup, and frees it with errand_drop().
 * Threads:   as errand.h. _prepare() has the resolver read the environment, and waits for
 *            that, at most 100 ms. So it runs where setenv() cannot.
 * Fork:      as errand.h.
 * Limits:    the addresses that fit in LOOKUP_ADDRESSES_BYTES. glibc still reads two variables when
 *            it finds /etc/resolv.conf changed, and a name-service module may read its own.
 */
#pragma once

#include "export/errand.h"

enum {
    LOOKUP_HOST_BYTES = 256,
    LOOKUP_ADDRESSES_BYTES = 512,
};

typedef struct {
    errand errand;
    char host[LOOKUP_HOST_BYTES];
    char addresses[LOOKUP_ADDRESSES_BYTES]; /* as in "192.0.2.1,[2001:db8::1]"; empty on failure */
    const char *failure;                    /* the resolver's words */
} lookup;

/* The addresses of `host` if they need no lookup, as for localhost or 192.0.2.1. Else NULL. */
const char *lookup_known_addresses(const char *host);

void lookup_prepare(void);
lookup *lookup_start(const char *host); /* NULL when out of memory */
