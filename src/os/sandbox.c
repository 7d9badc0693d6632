#include "os/sandbox.h"

#include "os/signals.h"
#include "os/thread_locals.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    CALLS = 22,
    ALL_CALLS = (1U << CALLS) - 1,
};

/* In the order of their sandbox_call bits. */
static const long call_numbers[CALLS] = {
    SYS_process_vm_readv,
    SYS_process_vm_writev,
    SYS_sched_setattr,
    SYS_close_range,
    SYS_capget,
    SYS_capset,
    SYS_timer_create,
    SYS_timer_settime,
    SYS_timer_delete,
    SYS_getitimer,
    SYS_uname,
    SYS_prlimit64,
    SYS_tgkill,
    SYS_rt_sigtimedwait,
    SYS_getresuid,
    SYS_socket,
    SYS_bind,
    SYS_listen,
    SYS_accept4,
    SYS_getsockopt,
    SYS_sendto,
    SYS_recvfrom,
};

/* It does no harm, but a filter sees it. */
static void try_call(long number)
{
    if (number == SYS_socket) { /* filters tell one family from another */
        syscall(number, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    } else if (number == SYS_bind || number == SYS_listen || number == SYS_accept4 ||
               number == SYS_sendto || number == SYS_recvfrom) {
        syscall(number, -1, 0, 0, 0, 0, 0); /* descriptor 0 may be the application's socket */
    } else {
        syscall(number, 0, 0, 0, 0, 0, 0);
    }
}

bool sandbox_is_filtered(void)
{
    return prctl(PR_GET_SECCOMP) > 0;
}

bool sandbox_has_new_filter(int filters, bool had_no_new_privileges)
{
    return filters == 0 ? prctl(PR_GET_SECCOMP) != 0
                        : !had_no_new_privileges && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 0;
}

bool error_may_pass(int error)
{
    return error == ENOMEM || error == EAGAIN || error == EINTR || error == EMFILE ||
           error == ENFILE || error == EBADF;
}

int sandbox_count_filters(void)
{
    if (!sandbox_is_filtered()) {
        return 0;
    }
    thread_status status;
    int error = thread_status_read(0, &status);
    if (error != 0) {
        return error_may_pass(error) ? FILTERS_UNKNOWN : FILTERS_UNCOUNTED;
    }
    return status.filters;
}

/* Makes the calls from `first` on, and sets the bit of each one that returned. False if that says
 * nothing about the filters, as there was no room for the child or something else killed it. */
static bool try_in_child(int first, volatile unsigned *survived)
{
    /* Not fork(): the application's fork handlers must not run, and with no exit signal neither its
     * SIGCHLD handler nor its wait() sees this child. */
    pid_t child = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0); /* being killed here must not leave a core file */
        for (int i = first; i < CALLS; i++) {
            try_call(call_numbers[i]);
            *survived |= 1U << i;
        }
        syscall(SYS_exit, 0);
    }
    if (child < 0) {
        return !error_may_pass(errno);
    }
    int status = 0;
    while (waitpid(child, &status, __WCLONE) < 0 && errno == EINTR) {
    }
    return !WIFSIGNALED(status) || WTERMSIG(status) == SIGSYS;
}

/* A filter cannot be read back, and it may answer a call by killing the process. The only safe way
 * to learn is to let a child try. */
static sandbox_answer probe(int filters)
{
    unsigned *survived =
        mmap(NULL, sizeof *survived, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (survived == MAP_FAILED) {
        return (sandbox_answer){.filters = FILTERS_UNKNOWN};
    }
    sigset_t before = signals_block(); /* the child must run none of the application's handlers */
    for (int next = 0; next < CALLS; next++) {
        if (!try_in_child(next, survived)) {
            filters = FILTERS_UNKNOWN;
            break;
        }
        while (*survived & (1U << next)) {
            next++;
        }
    }
    signals_restore(&before);
    unsigned calls = *survived;
    munmap(survived, sizeof *survived);
    return (sandbox_answer){filters, calls};
}

unsigned sandbox_safe_calls(void)
{
    int filters = sandbox_count_filters();
    if (filters != sandbox_last_answer().filters || filters < 0) {
        sandbox_inherit(probe(filters));
    }
    return sandbox_last_answer().safe_calls;
}

sandbox_answer sandbox_for_new_thread(void)
{
    /* Threads start after every fork, too often to probe each time if filters cannot be counted. */
    if (sandbox_last_answer().filters != FILTERS_UNCOUNTED) {
        sandbox_safe_calls();
    }
    return sandbox_last_answer();
}

bool sandbox_is_known(sandbox_answer other)
{
    int filters = sandbox_count_filters();
    if (filters == FILTERS_UNKNOWN) {
        return false;
    }
    if (filters != sandbox_last_answer().filters && filters == other.filters) {
        sandbox_inherit(other);
    }
    return filters == sandbox_last_answer().filters;
}

void sandbox_inherit(sandbox_answer inherited)
{
    thread_locals *self = this_thread();
    self->seccomp_filters = inherited.filters;
    self->unsafe_calls = ALL_CALLS & ~inherited.safe_calls;
}

sandbox_answer sandbox_last_answer(void)
{
    const thread_locals *self = this_thread();
    return (sandbox_answer){self->seccomp_filters, ALL_CALLS & ~self->unsafe_calls};
}
