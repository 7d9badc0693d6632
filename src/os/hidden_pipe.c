#include "os/hidden_pipe.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* One probe proves nothing: a descriptor of the application's may get input just then. */
#define PROBES 8

bool hidden_pipe_predict(int ends[2])
{
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return false;
    }
    close(ends[0]);
    close(ends[1]);
    return true;
}

/* The events must match exactly, so that a closed descriptor is neither empty nor readable. */
static bool polls_as(int fd, short events)
{
    struct pollfd probe = {.fd = fd, .events = POLLIN};
    return poll(&probe, 1, 0) >= 0 && probe.revents == events;
}

/* Whether `writer` can be the other end of the pipe or socket pair that `reader` is one end of. */
static bool is_other_end(int writer, int reader, bool has_input)
{
    struct stat from;
    struct stat to;
    if (fstat(writer, &from) != 0 || fstat(reader, &to) != 0 || from.st_dev != to.st_dev) {
        return false;
    }
    int unread = 0;
    return S_ISSOCK(from.st_mode)
               ? ioctl(writer, TIOCOUTQ, &unread) == 0 && (unread > 0) == has_input
               : S_ISFIFO(from.st_mode) && from.st_ino == to.st_ino;
}

static void adopt(descriptor_set *ours, int fd)
{
    if (descriptor_set_add(ours, fd)) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
}

void hidden_pipe_adopt(descriptor_set *ours, const int ends[2],
                       bool (*set_readable)(void *context, bool is_readable), void *context)
{
    bool is_pair = true;
    for (int i = 0; i < 2 * PROBES; i++) {
        bool has_input = i % 2 == 0;
        if (!set_readable(context, has_input) || !polls_as(ends[0], has_input ? POLLIN : 0)) {
            return;
        }
        is_pair = is_pair && is_other_end(ends[1], ends[0], has_input);
    }
    adopt(ours, ends[0]);
    if (is_pair) {
        adopt(ours, ends[1]);
    }
}
