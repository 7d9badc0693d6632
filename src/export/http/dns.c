#include "export/http/dns.h"

#include "export/blocking_call.h"
#include "os/clock.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    REMEMBERED_HOSTS = 4
};

#define SLOW_NS (500 * NS_PER_MS)

typedef struct {
    char host[LOOKUP_HOST_BYTES];
    char addresses[LOOKUP_ADDRESSES_BYTES];
} answer;

struct lookup {
    blocking_call blocking_call;
    answer answer;
    int error;
};

/* Nobody waits for this lock, so a child that inherits it held only does without. */
static _Atomic bool are_remembered_in_use;
static answer remembered[REMEMBERED_HOSTS];
static unsigned next_to_forget;

static answer *remembered_for(const char *host)
{
    for (int i = 0; i < REMEMBERED_HOSTS; i++) {
        if (strcmp(remembered[i].host, host) == 0) {
            return &remembered[i];
        }
    }
    return NULL;
}

static void remember(const answer *found)
{
    if (!atomic_exchange(&are_remembered_in_use, true)) {
        answer *known = remembered_for(found->host);
        *(known != NULL ? known : &remembered[next_to_forget++ % REMEMBERED_HOSTS]) = *found;
        are_remembered_in_use = false;
    }
}

static bool recall(const char *host, char out[LOOKUP_ADDRESSES_BYTES])
{
    if (atomic_exchange(&are_remembered_in_use, true)) {
        return false;
    }
    const answer *known = remembered_for(host);
    if (known != NULL) {
        memcpy(out, known->addresses, LOOKUP_ADDRESSES_BYTES);
    }
    are_remembered_in_use = false;
    return known != NULL;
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

static void add_address(answer *self, const struct addrinfo *found)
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

static void look_up(blocking_call *base)
{
    lookup *self = (lookup *)base;
    decline_aliases();
    struct addrinfo *all = NULL;
    self->error =
        getaddrinfo(self->answer.host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    if (self->error == 0) {
        for (const struct addrinfo *each = all; each != NULL; each = each->ai_next) {
            add_address(&self->answer, each);
        }
        freeaddrinfo(all);
        remember(&self->answer);
    }
}

static void dispose(blocking_call *base)
{
    free(base);
}

static lookup *start(const char *host)
{
    /* It shares the process's descriptors, as a name-service module may keep one for all threads.
     */
    static const blocking_call_kind kind = {.name = "ddprof-lookup",
                                            .run = look_up,
                                            .dispose = dispose,
                                            .patience_ns = 100 * NS_PER_MS};
    lookup *self = calloc(1, sizeof *self);
    if (self != NULL) {
        snprintf(self->answer.host, sizeof self->answer.host, "%s", host);
        blocking_call_start(&self->blocking_call, &kind);
    }
    return self;
}

static bool is_localhost(const char *host)
{
    const char *last_dot = strrchr(host, '.');
    return strcasecmp(last_dot != NULL ? last_dot + 1 : host, "localhost") == 0;
}

/* glibc reads its variables during a process's first lookup, and musl reads none. This name is
 * malformed, so no query is sent. A forked child inherits what was read. */
void lookup_prepare(const char *host)
{
    static _Atomic bool is_prepared;
    if (!is_localhost(host) && !atomic_exchange(&is_prepared, true)) {
        lookup_drop(start(".."));
    }
}

lookup_state lookup_poll(lookup **state, const char *host, int64_t since_ns,
                         char out[LOOKUP_ADDRESSES_BYTES])
{
    if (is_localhost(host)) {
        snprintf(out, LOOKUP_ADDRESSES_BYTES, "127.0.0.1,[::1]");
        return LOOKUP_FOUND;
    }
    lookup *self = *state;
    if (self == NULL || (blocking_call_is_done(&self->blocking_call) &&
                         self->blocking_call.started_ns < since_ns)) {
        lookup_drop(self); /* its answer may be a minute old */
        self = *state = start(host);
    }
    if (self != NULL && !blocking_call_is_done(&self->blocking_call)) {
        bool is_slow = clock_monotonic_ns() - self->blocking_call.started_ns > SLOW_NS;
        return is_slow && recall(host, out) ? LOOKUP_FOUND : LOOKUP_PENDING;
    }
    int error = self != NULL ? self->error : EAI_MEMORY;
    snprintf(out, LOOKUP_ADDRESSES_BYTES, "%s",
             error == 0 ? self->answer.addresses : gai_strerror(error));
    lookup_drop(self);
    *state = NULL;
    return error == 0 || (error == EAI_AGAIN && recall(host, out)) ? LOOKUP_FOUND : LOOKUP_FAILED;
}

void lookup_wait(lookup *self)
{
    blocking_call_wait((blocking_call *)self);
}

void lookup_drop(lookup *self)
{
    blocking_call_drop((blocking_call *)self);
}
