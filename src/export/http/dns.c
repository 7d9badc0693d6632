#include "export/http/dns.h"

#include "base/private_heap.h"
#include "os/arenas.h"
#include "os/clock.h"
#include "os/error.h"
#include "os/network.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    CACHED_HOSTS = 4
};

#define SLOW_NS (500 * NS_PER_MS)

typedef struct {
    char host[DNS_HOST_BYTES];
    char addresses[DNS_ADDRESSES_BYTES];
} answer;

typedef struct {
    blocking_call blocking_call;
    answer answer;
    resolve_status status;
} dns_lookup;

/* No thread waits for this lock, so a child that inherits it locked merely has no cache. */
static _Atomic bool is_cache_locked;
static answer cache[CACHED_HOSTS];
static unsigned next_to_evict;

static answer *cache_find(const char *host)
{
    for (int i = 0; i < CACHED_HOSTS; i++) {
        if (strcmp(cache[i].host, host) == 0) {
            return &cache[i];
        }
    }
    return NULL;
}

static void cache_store(const answer *found)
{
    if (!atomic_exchange(&is_cache_locked, true)) {
        answer *known = cache_find(found->host);
        *(known != NULL ? known : &cache[next_to_evict++ % CACHED_HOSTS]) = *found;
        is_cache_locked = false;
    }
}

static bool cache_load(const char *host, char out[DNS_ADDRESSES_BYTES])
{
    if (atomic_exchange(&is_cache_locked, true)) {
        return false;
    }
    const answer *known = cache_find(host);
    if (known != NULL) {
        memcpy(out, known->addresses, DNS_ADDRESSES_BYTES);
    }
    is_cache_locked = false;
    return known != NULL;
}

static void look_up(blocking_call *base)
{
    dns_lookup *self = (dns_lookup *)base;
    self->status = resolve_host(self->answer.host, self->answer.addresses, DNS_ADDRESSES_BYTES);
    if (self->status == RESOLVE_OK) {
        cache_store(&self->answer);
    }
}

static blocking_call *start(const char *host)
{
    /* Descriptors are not private: a name-service module may share one among all threads. */
    static const blocking_call_kind kind = {.name = "ddprof-lookup",
                                            .run = look_up,
                                            .dispose = private_free,
                                            .max_wait_ns = 100 * NS_PER_MS};
    dns_lookup *self = private_calloc(1, sizeof *self);
    if (self != NULL) {
        snprintf(self->answer.host, sizeof self->answer.host, "%s", host);
        blocking_call_start(blocking_call_init(&self->blocking_call, &kind));
    }
    return (blocking_call *)self;
}

static bool is_localhost(const char *host)
{
    const char *last_dot = strrchr(host, '.');
    return strcasecmp(last_dot != NULL ? last_dot + 1 : host, "localhost") == 0;
}

/* glibc reads its variables during a process's first lookup, and musl reads none. The name ".." is
 * malformed, so no query is sent. A forked child inherits what was read.
 *
 * The thread costs an arena, which the export thread later takes over. But on the caller's thread a
 * name-service module could block, and res_ninit() alone leaves nscd's variable unread. */
void dns_prepare(const char *host)
{
    static _Atomic bool is_prepared;
    if (!is_localhost(host) && !atomic_exchange(&is_prepared, true)) {
        arenas_share_if_limited();
        blocking_call_drop(start(".."));
    }
}

dns_state dns_poll(blocking_call **lookup, const char *host, int64_t since_ns,
                   char out[DNS_ADDRESSES_BYTES])
{
    if (is_localhost(host)) {
        snprintf(out, DNS_ADDRESSES_BYTES, "127.0.0.1,[::1]");
        return DNS_FOUND;
    }
    if (*lookup == NULL || (blocking_call_is_done(*lookup) && (*lookup)->started_ns < since_ns)) {
        blocking_call_drop(*lookup); /* its answer may be a minute old */
        *lookup = start(host);
    }
    if (*lookup == NULL) {
        describe_errno(ENOMEM, out, DNS_ADDRESSES_BYTES);
        return DNS_FAILED;
    }
    if (!blocking_call_is_done(*lookup)) {
        bool is_slow = clock_monotonic_ns() - (*lookup)->started_ns > SLOW_NS;
        return is_slow && cache_load(host, out) ? DNS_FOUND : DNS_PENDING;
    }
    const dns_lookup *done = (dns_lookup *)*lookup;
    resolve_status status = done->status;
    memcpy(out, done->answer.addresses, DNS_ADDRESSES_BYTES);
    blocking_call_drop(*lookup);
    *lookup = NULL;
    return status == RESOLVE_OK || (status == RESOLVE_TRY_AGAIN && cache_load(host, out))
               ? DNS_FOUND
               : DNS_FAILED;
}
