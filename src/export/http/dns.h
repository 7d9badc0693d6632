/* dns.h: finds the addresses of a host, in the form that libcurl takes in place of its own
 * search.
 *
 * libcurl's resolver thread would let glibc read the environment, and cannot be waited for at a
 * fork.
 *
 * Ownership: the caller owns the lookup, which may outlast the attempt that started it.
 * Threads:   as blocking_call.h. _prepare() has the resolver read the environment, and waits for
 *            that, at most 100 ms. So it runs where setenv() cannot.
 * Fork:      as blocking_call.h. A child keeps the last addresses, as it may inherit the resolver
 * locked. Limits:    the addresses that fit in LOOKUP_ADDRESSES_BYTES. glibc still reads two
 * variables when it finds /etc/resolv.conf changed, and a name-service module may read its own.
 */
#pragma once

#include <stdint.h>

enum {
    LOOKUP_HOST_BYTES = 256,
    LOOKUP_ADDRESSES_BYTES = 512,
};

typedef struct lookup lookup;

typedef enum {
    LOOKUP_PENDING,
    LOOKUP_FOUND,
    LOOKUP_FAILED,
} lookup_state;

void lookup_prepare(const char *host);

/* Starts a lookup in *state or looks in on it, for an attempt that began at `since_ns`. While the
 * resolver is down or slow, the host's last addresses serve. `out` receives them, as in
 * "192.0.2.1,[2001:db8::1]", or the resolver's words for a failure. */
lookup_state lookup_poll(lookup **state, const char *host, int64_t since_ns,
                         char out[LOOKUP_ADDRESSES_BYTES]);

/* As those of blocking_call.h. */
void lookup_wait(lookup *self);
void lookup_drop(lookup *self);
