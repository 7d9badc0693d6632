#include "os/wakeup.h"

#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From linux/futex.h, which a musl system may lack. */
enum {
    FUTEX_WAKE_IN_PROCESS = 129,
    FUTEX_WAIT_UNTIL_IN_PROCESS = 137,
};

void wakeup_notify(wakeup *w)
{
    w->count++;
    syscall(SYS_futex, &w->count, FUTEX_WAKE_IN_PROCESS, INT_MAX, NULL, NULL, 0);
}

void wakeup_wait(wakeup *w, uint32_t seen, int64_t deadline_ns)
{
    struct timespec until = timespec_of(deadline_ns);
    syscall(SYS_futex, &w->count, FUTEX_WAIT_UNTIL_IN_PROCESS, seen, &until, NULL, UINT32_MAX);
}
