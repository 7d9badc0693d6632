#include "os/local_socket.h"

#include "os/io_wait.h"
#include "os/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    BACKLOG = 128,
    USUAL_OVERFLOW_UID = 65534,
};

/* Takes over `fd`, which is -1 if errno says why there is none. */
static int adopt(int fd, known_descriptor *out)
{
    struct stat file;
    fd = descriptor_above_stdio(fd);
    if (fd < 0) {
        return errno;
    }
    /* The application may have closed it already, and its own file must not be taken for ours. */
    if (fstat(fd, &file) != 0 || !S_ISSOCK(file.st_mode) || !descriptor_remember(out, fd)) {
        return EBADF;
    }
    int error = io_wait_watch(fd) ? 0 : errno;
    if (error != 0) {
        descriptor_close(out);
    }
    return error;
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* A new socket has no peer. Some versions of gVisor answer this question with the credentials of
 * whoever asks it, and every client would then pass for the process's own user. */
static bool invents_peers(int new_socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(new_socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid != 0;
}

int local_socket_find_obstacle(void)
{
    int fd = open_socket();
    if (fd < 0) {
        return error_may_pass(errno) ? 0 : ENOTSUP;
    }
    int obstacle = invents_peers(fd) ? ENOPROTOOPT : 0;
    close(fd);
    return obstacle;
}

int local_socket_listen(const char *name, known_descriptor *out)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = strnlen(name, sizeof address.sun_path - 1);
    memcpy(address.sun_path + 1, name, size);
    size += offsetof(struct sockaddr_un, sun_path) + 1;
    int error = adopt(open_socket(), out);
    if (error == 0 && invents_peers(out->fd)) {
        descriptor_close(out);
        return ENOPROTOOPT;
    }
    if (error == 0 && (bind(out->fd, (struct sockaddr *)&address, (socklen_t)size) != 0 ||
                       listen(out->fd, BACKLOG) != 0)) {
        error = errno;
        descriptor_close(out);
    }
    return error;
}

int local_socket_accept(const known_descriptor *listener, known_descriptor *out)
{
    return descriptor_is_ours(listener)
               ? adopt(accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC), out)
               : EBADF;
}

static int note_moved(ssize_t moved, size_t *done)
{
    if (moved > 0) {
        *done += (size_t)moved;
        return 0;
    }
    return moved < 0 && (errno == EAGAIN || errno == EBADF) ? errno : EPIPE;
}

int local_socket_send(const known_descriptor *client, const void *bytes, size_t size, size_t *done)
{
    const char *rest = (const char *)bytes + *done;
    return descriptor_is_ours(client)
               ? note_moved(send(client->fd, rest, size - *done, MSG_NOSIGNAL | MSG_DONTWAIT), done)
               : EBADF;
}

int local_socket_receive(const known_descriptor *client, void *bytes, size_t size, size_t *done)
{
    char *rest = (char *)bytes + *done;
    return descriptor_is_ours(client)
               ? note_moved(recv(client->fd, rest, size - *done, MSG_DONTWAIT), done)
               : EBADF;
}

/* The number at that place in a small file of numbers. */
static unsigned long number_in(const char *path, int place, unsigned long if_unreadable)
{
    char content[64] = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return if_unreadable;
    }
    ssize_t size = read(fd, content, sizeof content - 1);
    close(fd);
    char *next = content;
    unsigned long number = 0;
    for (int i = 0; i <= place; i++) {
        number = strtoul(next, &next, 10);
    }
    return size > 0 ? number : if_unreadable;
}

/* In a user namespace, every user that it does not map is shown under one id. */
static bool may_be_anyone(uid_t uid)
{
    return uid == number_in("/proc/sys/kernel/overflowuid", 0, USUAL_OVERFLOW_UID) &&
           number_in("/proc/self/uid_map", 2, 0) != UINT32_MAX;
}

bool local_socket_is_trusted(const known_descriptor *client)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    uid_t own[3];
    if (getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
        getresuid(&own[0], &own[1], &own[2]) != 0) {
        return false;
    }
    /* All three, as for ptrace: a server that acts as a user for a while is not that user's. */
    bool is_own_user = peer.uid == own[0] && peer.uid == own[1] && peer.uid == own[2];
    return (peer.uid == 0 || is_own_user) && !may_be_anyone(peer.uid);
}
