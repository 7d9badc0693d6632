#include "export/lookup.h"

#include "base/clock.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *lookup_known_addresses(const char *host)
{
    struct in_addr unused;
    if (host[0] == '[' || inet_pton(AF_INET, host, &unused) == 1) {
        return host;
    }
    const char *last_dot = strrchr(host, '.');
    bool is_local = strcasecmp(last_dot != NULL ? last_dot + 1 : host, "localhost") == 0;
    return is_local ? "127.0.0.1,[::1]" : NULL;
}

/* glibc reads its variables during a process's first lookup, and musl reads none. This name is
 * malformed, so no query is sent. A forked child inherits what was read. */
void lookup_prepare(void)
{
    static _Atomic bool is_prepared;
    if (!atomic_exchange(&is_prepared, true)) {
        errand_drop((errand *)lookup_start(".."));
    }
}

/* Otherwise every lookup of a name with no dot reads HOSTALIASES. `_res` is this thread's own. */
static void decline_aliases(void)
{
#ifdef __GLIBC__
    if (res_init() == 0) {
        _res.options |= RES_NOALIASES;
    }
#endif
}

static void add_address(lookup *self, const struct addrinfo *found)
{
    bool is_v6 = found->ai_family == AF_INET6;
    const void *address = is_v6 ? (void *)&((struct sockaddr_in6 *)found->ai_addr)->sin6_addr
                                : (void *)&((struct sockaddr_in *)found->ai_addr)->sin_addr;
    char digits[INET6_ADDRSTRLEN];
    size_t used = strlen(self->addresses);
    size_t room = sizeof self->addresses - used;
    if (room >= sizeof digits + sizeof ",[]" &&
        inet_ntop(found->ai_family, address, digits, sizeof digits) != NULL) {
        snprintf(self->addresses + used, room, is_v6 ? "%s[%s]" : "%s%s", used > 0 ? "," : "",
                 digits);
    }
}

static void look_up(errand *base)
{
    lookup *self = (lookup *)base;
    decline_aliases();
    struct addrinfo *all = NULL;
    int error = getaddrinfo(self->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    self->failure = gai_strerror(error != 0 ? error : EAI_NONAME);
    if (error == 0) {
        for (const struct addrinfo *each = all; each != NULL; each = each->ai_next) {
            add_address(self, each);
        }
        freeaddrinfo(all);
    }
}

static void dispose(errand *base)
{
    free(base);
}

lookup *lookup_start(const char *host)
{
    /* It shares the process's descriptors, as a name-service module may keep one for all threads.
     */
    static const errand_kind kind = {.name = "ddprof-lookup",
                                     .run = look_up,
                                     .dispose = dispose,
                                     .patience_ns = 100 * NS_PER_MS};
    lookup *self = calloc(1, sizeof *self);
    if (self != NULL) {
        snprintf(self->host, sizeof self->host, "%s", host);
        errand_start(&self->errand, &kind);
    }
    return self;
}
