/* Waits that are made from C, where nothing retries a call that fails with EINTR. Two threads wait
 * for each other's bytes, so that the waits can sleep and yet the cores stay busy. */
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* In the order of WAITS in timers.py. */
typedef enum {
    WAIT_POLL,
    WAIT_PPOLL,
    WAIT_SELECT,
    WAIT_EPOLL,
    WAIT_NANOSLEEP,
    WAIT_RECV,
    WAIT_KINDS,
} wait_kind;

enum {
    TIMEOUT_S = 1,
    MOST_WORK = 20000, /* some tens of microseconds */
};

static long wait_once(wait_kind kind, int peer, int epoll)
{
    struct pollfd readable = {.fd = peer, .events = POLLIN};
    fd_set set;
    FD_ZERO(&set);
    FD_SET(peer, &set);
    switch (kind) {
    case WAIT_POLL:
        return poll(&readable, 1, TIMEOUT_S * 1000);
    case WAIT_PPOLL:
        return ppoll(&readable, 1, &(struct timespec){.tv_sec = TIMEOUT_S}, NULL);
    case WAIT_SELECT:
        return select(peer + 1, &set, NULL, NULL, &(struct timeval){.tv_sec = TIMEOUT_S});
    case WAIT_EPOLL:
        return epoll_wait(epoll, &(struct epoll_event){0}, 1, TIMEOUT_S * 1000);
    case WAIT_NANOSLEEP:
        return nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    default:
        return recv(peer, &(char){0}, 1, MSG_PEEK);
    }
}

/* False once the socket has been shut down. */
static bool take_byte(int peer, _Atomic uint64_t *calls, _Atomic uint64_t *interrupted)
{
    for (;;) {
        ssize_t size = recv(peer, &(char){0}, 1, 0);
        calls[WAIT_RECV]++;
        if (size >= 0 || (errno != EINTR && errno != EAGAIN)) {
            return size > 0;
        }
        interrupted[WAIT_RECV] += errno == EINTR;
    }
}

/* Runs until the socket is shut down, and counts by kind of wait. Returns 0 or an errno value. */
/* NOLINTNEXTLINE(misc-use-internal-linkage): ctypes calls it */
int take_turns(int peer, _Atomic uint64_t *calls, _Atomic uint64_t *interrupted)
{
    /* With a timeout, a socket call is not restarted after a handler, even under SA_RESTART. */
    struct timeval timeout = {.tv_sec = TIMEOUT_S};
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, peer, &(struct epoll_event){.events = EPOLLIN}) != 0 ||
        setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) != 0) {
        int error = errno;
        close(epoll);
        return error;
    }
    prctl(PR_SET_TIMERSLACK, 1L);
    uint64_t random = (uint64_t)peer;
    do {
        random = (random * 6364136223846793005ULL) + 1442695040888963407ULL;
        for (volatile uint64_t left = (random >> 16) % MOST_WORK; left > 0; left--) {
        }
        send(peer, "", 1, MSG_NOSIGNAL);
        wait_kind kind = (wait_kind)((random >> 48) % WAIT_KINDS);
        interrupted[kind] += wait_once(kind, peer, epoll) < 0 && errno == EINTR;
        calls[kind]++;
    } while (take_byte(peer, calls, interrupted));
    close(epoll);
    return 0;
}
