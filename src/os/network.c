#include "os/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int socket_open(descriptor_set *ours, int family, int type, int protocol, int *error)
{
    int fd = descriptor_above_stdio(socket(family, type | SOCK_CLOEXEC, protocol));
    if (fd < 0) {
        *error = errno;
    } else if (!descriptor_set_add(ours, fd)) {
        close(fd);
        return -1;
    }
    return fd;
}

/* Otherwise each lookup of a name with no dot calls getenv("HOSTALIASES"). `_res` is per thread. */
static void disable_host_aliases(void)
{
#ifdef __GLIBC__
    if (res_init() == 0) {
        _res.options |= RES_NOALIASES;
    }
#endif
}

static void append_address(char *out, size_t size, const struct addrinfo *found)
{
    bool is_v6 = found->ai_family == AF_INET6;
    const void *address = is_v6 ? (void *)&((struct sockaddr_in6 *)found->ai_addr)->sin6_addr
                                : (void *)&((struct sockaddr_in *)found->ai_addr)->sin_addr;
    char digits[INET6_ADDRSTRLEN];
    size_t used = strlen(out);
    size_t room = size - used;
    if (room >= sizeof digits + sizeof ",[]" &&
        inet_ntop(found->ai_family, address, digits, sizeof digits) != NULL) {
        snprintf(out + used, room, is_v6 ? "%s[%s]" : "%s%s", used > 0 ? "," : "", digits);
    }
}

resolve_status resolve_host(const char *host, char *out, size_t size)
{
    disable_host_aliases();
    struct addrinfo *all = NULL;
    int error = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    if (error != 0) {
        snprintf(out, size, "%s", gai_strerror(error));
        return error == EAI_AGAIN ? RESOLVE_TRY_AGAIN : RESOLVE_FAILED;
    }
    out[0] = '\0';
    for (const struct addrinfo *each = all; each != NULL; each = each->ai_next) {
        append_address(out, size, each);
    }
    freeaddrinfo(all);
    return RESOLVE_OK;
}
