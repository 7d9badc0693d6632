/* Preloaded, it answers SO_PEERCRED as some versions of gVisor do: with the caller's own ids. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    if (level != SOL_SOCKET || name != SO_PEERCRED) {
        return (int)syscall(SYS_getsockopt, fd, level, name, value, size);
    }
    *(struct ucred *)value = (struct ucred){getpid(), geteuid(), getegid()};
    return 0;
}
