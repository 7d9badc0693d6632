#include "export/http/multi_handle.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PROVING_RINGS = 8
};

#if CURL_AT_LEAST_VERSION(7, 68, 0)
/* The events are exactly these, so a descriptor that is closed is neither empty nor readable. */
static bool polls_as(int fd, short events)
{
    struct pollfd probe = {.fd = fd, .events = POLLIN};
    return poll(&probe, 1, 0) >= 0 && probe.revents == events;
}

/* Whether `writer` can be the other end of the pipe or socket pair that `reader` is one end of. */
static bool feeds(int writer, int reader, bool has_input)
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

/* One ring proves nothing: a descriptor of the application's may get input just then. */
static void adopt_if_wakeup_channel(descriptor_set *ours, CURLM *multi, int reader, int writer)
{
    bool is_pair = true;
    for (int i = 0; i < PROVING_RINGS; i++) {
        if (curl_multi_wakeup(multi) != CURLM_OK || !polls_as(reader, POLLIN)) {
            return;
        }
        is_pair = is_pair && feeds(writer, reader, true);
        if (curl_multi_poll(multi, NULL, 0, 0, NULL) != CURLM_OK || !polls_as(reader, 0)) {
            return;
        }
        is_pair = is_pair && feeds(writer, reader, false);
    }
    adopt(ours, reader);
    if (is_pair) {
        adopt(ours, writer);
    }
}
#endif

/* Every multi handle opens a wakeup channel, which cannot be declined, is not revealed, and in
 * libcurl 7 survives exec. It takes the lowest free numbers, unless another thread gets to them
 * first. This one request then does without the knowledge. */
CURLM *multi_handle_new(descriptor_set *ours)
{
    int lowest[2];
    if (pipe2(lowest, O_CLOEXEC) != 0) {
        return NULL;
    }
    close(lowest[0]);
    close(lowest[1]);
    CURLM *multi = curl_multi_init();
#if CURL_AT_LEAST_VERSION(7, 68, 0)
    if (multi != NULL) {
        adopt_if_wakeup_channel(ours, multi, lowest[0], lowest[1]);
    }
#endif
    return multi;
}
