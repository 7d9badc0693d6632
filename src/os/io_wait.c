#include "os/io_wait.h"

#include "os/clock.h"
#include "os/sandbox.h"
#include "os/self.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#define WAKE_SIGNAL SIGSTKFLT

void io_wait_begin(io_wait *w)
{
    w->tid = thread_native_id();
}

void io_wait_end(io_wait *w)
{
    w->tid = 0;
    while (w->wakers > 0) {
        clock_sleep_ns(10 * NS_PER_US);
    }
}

bool io_wait_watch(int fd)
{
    /* The signal is turned on last, when it can go nowhere else. */
    struct f_owner_ex owner = {F_OWNER_TID, thread_native_id()};
    return fcntl(fd, F_SETOWN_EX, &owner) == 0 && fcntl(fd, F_SETSIG, WAKE_SIGNAL) == 0 &&
           fcntl(fd, F_SETFL, O_NONBLOCK | O_ASYNC) == 0;
}

int io_wait_until(int64_t deadline_ns)
{
    sigset_t wanted;
    siginfo_t info;
    sigemptyset(&wanted);
    sigaddset(&wanted, WAKE_SIGNAL);
    int64_t left_ns = deadline_ns - clock_monotonic_ns();
    struct timespec left = timespec_of(left_ns > 0 ? left_ns : 0);
    /* Not the C library's function, which reports tgkill() as kill(). */
    if (syscall(SYS_rt_sigtimedwait, &wanted, &info, deadline_ns == INT64_MAX ? NULL : &left,
                sizeof(uint64_t)) < 0) {
        return errno == EAGAIN ? 0 : errno;
    }
    /* This one was sent to the whole process, so it is the application's after all. Ours look the
     * same when the kernel has no room for their details, but then have no sender. */
    if ((info.si_code == SI_USER || info.si_code == SI_QUEUE) && info.si_pid != 0) {
        syscall(SYS_tgkill, getpid(), getpid(), WAKE_SIGNAL);
    }
    return 0;
}

void io_wait_interrupt(io_wait *w)
{
    if (w->tid == 0 || !(sandbox_for_new_thread().safe_calls & CALL_TGKILL)) {
        return;
    }
    w->wakers++;
    int32_t tid = w->tid;
    if (tid != 0) {
        syscall(SYS_tgkill, getpid(), tid, WAKE_SIGNAL);
    }
    w->wakers--;
}
