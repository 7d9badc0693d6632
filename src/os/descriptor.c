#include "os/descriptor.h"

#include "os/sandbox.h"
#include "os/thread_locals.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

/* Every eventfd, epoll and timerfd has the same inode, so we also mark ours by setting their
 * O_ASYNC signal. Nobody else sets that on them, and it is never sent. */
#define MARK SIGURG

int descriptor_above_stdio(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO) {
        return fd;
    }
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int saved_errno = errno;
    close(fd);
    errno = saved_errno;
    return moved;
}

void stderr_write_if_room(const char *bytes, size_t size)
{
    /* Once stderr is closed, its number goes to the next file or socket that the application opens.
     * Python makes those close-on-exec, which an inherited or redirected stream is not. */
    bool is_stderr = fcntl(STDERR_FILENO, F_GETFD) == 0;
    /* A full pipe would block the caller, and one with no reader would raise SIGPIPE. */
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (is_stderr && poll(&out, 1, 0) == 1 && out.revents == POLLOUT) {
        while (write(STDERR_FILENO, bytes, size) < 0 && errno == EINTR) {
        }
    }
}

void descriptors_make_private(void)
{
    /* The sanitizers' reports need stderr. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    const unsigned unshare_first = 2; /* CLOSE_RANGE_UNSHARE, which older headers lack */
    this_thread()->has_private_descriptors =
        (sandbox_last_answer().safe_calls & CALL_CLOSE_RANGE) &&
        syscall(SYS_close_range, 0U, ~0U, unshare_first) == 0;
#endif
}

bool descriptor_is_ours(const known_descriptor *known)
{
    struct stat now;
    return fstat(known->fd, &now) == 0 && now.st_dev == known->device &&
           now.st_ino == known->inode && (!known->is_marked || fcntl(known->fd, F_GETSIG) == MARK);
}

void descriptor_close(known_descriptor *known)
{
    if (atomic_exchange(&known->in_use, false) && descriptor_is_ours(known)) {
        close(known->fd);
    }
}

bool descriptor_remember(known_descriptor *known, int fd)
{
    struct stat now;
    if (fstat(fd, &now) != 0) {
        return false;
    }
    known->fd = fd;
    known->device = now.st_dev;
    known->inode = now.st_ino;
    known->is_marked = !S_ISSOCK(now.st_mode) && fcntl(fd, F_SETSIG, MARK) == 0;
    known->in_use = true;
    return true;
}

bool descriptor_set_add(descriptor_set *set, int fd)
{
    for (int i = 0; i < DESCRIPTOR_SET_SIZE; i++) {
        if (!set->members[i].in_use) {
            return descriptor_remember(&set->members[i], fd);
        }
    }
    return false;
}

bool descriptor_set_intact(const descriptor_set *set)
{
    for (int i = 0; i < DESCRIPTOR_SET_SIZE; i++) {
        if (set->members[i].in_use && !descriptor_is_ours(&set->members[i])) {
            return false;
        }
    }
    return true;
}

void descriptor_set_close(descriptor_set *set, int fd)
{
    for (int i = 0; i < DESCRIPTOR_SET_SIZE; i++) {
        if (set->members[i].fd == fd) {
            descriptor_close(&set->members[i]);
        }
    }
}

void descriptor_set_close_all(descriptor_set *set)
{
    for (int i = 0; i < DESCRIPTOR_SET_SIZE; i++) {
        descriptor_close(&set->members[i]);
    }
}

void descriptor_set_forget_all(descriptor_set *set)
{
    for (int i = 0; i < DESCRIPTOR_SET_SIZE; i++) {
        set->members[i].in_use = false;
    }
}
