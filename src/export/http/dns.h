/* dns.h: resolves a host name without blocking, to a list of addresses for CURLOPT_RESOLVE.
 *
 * libcurl's own resolver thread would let glibc read the environment, and cannot be waited for at a
 * fork.
 *
 * Ownership: the caller owns the lookup, which may outlast the attempt that started it.
 * Threads:   as blocking_call.h. _prepare() makes the resolver read the environment, and waits up
 *            to 100 ms for that, so call it where setenv() cannot run.
 * Fork:      as blocking_call.h. A child keeps the cache, as it may inherit the resolver locked.
 * Limits:    the addresses that fit in DNS_ADDRESSES_BYTES. glibc still reads two variables when it
 *            finds /etc/resolv.conf changed, and a name-service module may read its own.
 */
#pragma once

#include "base/blocking_call.h"

enum {
    DNS_HOST_BYTES = 256,
    DNS_ADDRESSES_BYTES = 512,
};

typedef enum {
    DNS_PENDING,
    DNS_FOUND,
    DNS_FAILED,
} dns_state;

void dns_prepare(const char *host);

/* Starts a lookup in *lookup or polls it, for an attempt that began at `since_ns`. `out` receives
 * the addresses or an error message, as from resolve_host(). While the resolver is down or slow,
 * the host's cached addresses are used. */
dns_state dns_poll(blocking_call **lookup, const char *host, int64_t since_ns,
                   char out[DNS_ADDRESSES_BYTES]);
