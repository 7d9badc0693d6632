#include "os/sched.h"

#include "os/clock.h"
#include "os/sandbox.h"
#include "os/self.h"
#include "os/thread_locals.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* These have one number on every architecture. */
#ifndef SYS_io_uring_enter
#define SYS_io_uring_enter 426
#endif
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

enum {
    LINE_BYTES = 256
};

static int open_task_file(int32_t tid, const char *name)
{
    char path[LINE_BYTES];
    (void)snprintf(path, sizeof path, "/proc/self/task/%d/%s", tid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static bool read_line(int fd, char line[LINE_BYTES])
{
    ssize_t size = fd >= 0 ? pread(fd, line, LINE_BYTES - 1, 0) : 0;
    line[size > 0 ? size : 0] = '\0';
    return size > 0;
}

static bool read_and_close(int fd, char line[LINE_BYTES])
{
    bool was_read = read_line(fd, line);
    if (fd >= 0) {
        close(fd);
    }
    return was_read;
}

static bool read_task_file(int32_t tid, const char *name, char line[LINE_BYTES])
{
    return read_and_close(open_task_file(tid, name), line);
}

/* Opening the file costs four times as much as reading it. */
static bool read_syscall_file(int32_t tid, char line[LINE_BYTES])
{
    thread_locals *self = this_thread();
    if (!self->has_private_descriptors) { /* such a table ends with its thread, files and all */
        return read_task_file(tid, "syscall", line);
    }
    kept_file *kept = &self->kept_files[(uint32_t)tid % KEPT_FILES];
    if (kept->tid == tid && read_line(kept->fd, line)) {
        return true;
    }
    if (kept->tid != 0) {
        close(kept->fd);
    }
    kept->fd = open_task_file(tid, "syscall");
    kept->tid = kept->fd >= 0 ? tid : 0;
    return read_line(kept->fd, line);
}

/* A call that swaps the thread's mask lets in a signal that it has kept pending, and io_uring runs
 * expired timers while it waits. */
static bool is_exposed(long number, char *arguments)
{
    /* Each call's number, and which argument is not zero if it is exposed. */
    static const long calls[][2] = {
        {SYS_rt_sigtimedwait, 0}, {SYS_rt_sigsuspend, 0}, {SYS_ppoll, 3},
        {SYS_pselect6, 5},        {SYS_epoll_pwait, 4},   {SYS_epoll_pwait2, 4},
        {SYS_io_uring_enter, 3},
    };
    bool is_set = false;
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        for (long argument = 0; number == calls[i][0] && argument <= calls[i][1]; argument++) {
            is_set = strtoull(arguments, &arguments, 16) != 0;
        }
    }
    return is_set;
}

/* `line` is from the thread's syscall file: "running", or the call and its arguments. */
static sched_state state_from(char line[LINE_BYTES], int32_t tid, uintptr_t *futex)
{
    if (line[0] != '\0') {
        if (line[0] == 'r') {
            return SCHED_RUNNABLE;
        }
        char *arguments;
        long number = strtol(line, &arguments, 10);
        if (number != SYS_futex) {
            return is_exposed(number, arguments) ? SCHED_ASLEEP_EXPOSED : SCHED_ASLEEP;
        }
        *futex = strtoull(arguments, NULL, 16);
        return SCHED_ASLEEP_ON_FUTEX;
    }
    /* That file is closed to a process that has changed its user, as servers do. */
    const char *name_end = read_task_file(tid, "stat", line) ? strrchr(line, ')') : NULL;
    if (name_end == NULL || name_end[1] == '\0') {
        return SCHED_UNKNOWN;
    }
    return name_end[2] == 'R' ? SCHED_RUNNABLE : SCHED_ASLEEP_SOMEHOW;
}

sched_state sched_state_of(int32_t tid, uintptr_t *futex)
{
    char line[LINE_BYTES];
    read_syscall_file(tid, line);
    return state_from(line, tid, futex);
}

bool sched_may_wait_for_a_lock(int32_t tid)
{
    char line[LINE_BYTES];
    read_task_file(tid, "syscall", line);
    sched_state state = state_from(line, tid, &(uintptr_t){0});
    return state != SCHED_RUNNABLE && state != SCHED_ASLEEP && state != SCHED_ASLEEP_EXPOSED;
}

static bool read_last_run(int32_t tid, int64_t *out_ns)
{
    char text[LINE_BYTES];
    const char *field = read_task_file(tid, "sched", text) ? strstr(text, "\nse.exec_start") : NULL;
    char *rest = field != NULL ? strchr(field, ':') : NULL;
    if (rest == NULL) {
        return false;
    }
    int64_t milliseconds = strtoll(rest + 1, &rest, 10);
    *out_ns = (milliseconds * NS_PER_MS) + (*rest == '.' ? strtol(rest + 1, &rest, 10) : 0);
    return *rest == '\n';
}

bool sched_time_off_core(int32_t tid, int64_t *out_ns)
{
    int64_t ours_ns;
    int64_t theirs_ns;
    if (!read_last_run(tid, &theirs_ns) || !read_last_run(thread_native_id(), &ours_ns)) {
        return false;
    }
    *out_ns = ours_ns - theirs_ns;
    return true;
}

int64_t sched_core_wait_ns(void)
{
    char line[LINE_BYTES];
    if (!this_thread()->has_private_descriptors ||
        !read_and_close(open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC), line)) {
        return -1;
    }
    /* Time on a core, time waiting, and the number of turns. A kernel that does not keep these
     * gives zeros. */
    char *field = line;
    (void)strtoll(field, &field, 10);
    int64_t waited_ns = strtoll(field, &field, 10);
    return strtoll(field, NULL, 10) > 0 ? waited_ns : -1;
}

void sched_wake_promptly(unsigned safe_calls)
{
    /* With timer slack, our timer shares an interrupt with the application's, and we would too
     * often see its threads just as they wake. */
    prctl(PR_SET_TIMERSLACK, 1);

    /* On a shared core we would otherwise wait for a busy thread to pause, and so never see it
     * busy. Since Linux 6.12 a short slice runs sooner; it brings no larger share of the CPU. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice_ns, deadline_ns, period_ns;
    } attributes = {.size = sizeof attributes, .policy = SCHED_OTHER, .slice_ns = 100000};
    errno = 0;
    attributes.nice = getpriority(PRIO_PROCESS, 0);
    if (errno == 0 && (safe_calls & CALL_SCHED_SETATTR) &&
        syscall(SYS_sched_getscheduler, 0) == SCHED_OTHER) {
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}
