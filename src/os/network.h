/* network.h: sockets and the system's resolver. Any thread may call. */
#pragma once

#include "os/descriptor.h"

typedef enum {
    RESOLVE_OK,
    RESOLVE_TRY_AGAIN,
    RESOLVE_FAILED,
} resolve_status;

/* Opens a close-on-exec socket and adds it to `ours`. Returns -1 if the set is full, or if the
 * kernel refuses; only in the second case is *error set, to an errno value. */
int socket_open(descriptor_set *ours, int family, int type, int protocol, int *error);

/* May block for ever. `out` receives as many addresses as fit, as in "192.0.2.1,[2001:db8::1]", or
 * the resolver's error message. */
resolve_status resolve_host(const char *host, char *out, size_t size);
