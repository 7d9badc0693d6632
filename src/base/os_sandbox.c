#include "base/os_sandbox.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    CALLS = 3
};

/* In the order of their sandbox_call bits. */
static const long call_numbers[CALLS] = {
    SYS_process_vm_readv,
    SYS_process_vm_writev,
    SYS_sched_setattr,
};

bool sandbox_is_filtered(void)
{
    return prctl(PR_GET_SECCOMP) > 0;
}

/* Makes the calls from `first` on, and sets the bit of each one that returned. */
static void try_in_child(int first, volatile unsigned *survived)
{
    /* Not fork(): the application's fork handlers must not run, and with no exit signal neither its
     * SIGCHLD handler nor its wait() sees this child. */
    pid_t child = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0); /* this death is no reason for a core file */
        for (int i = first; i < CALLS; i++) {
            syscall(call_numbers[i], 0, 0, 0, 0, 0, 0); /* does nothing, but a filter sees it */
            *survived |= 1U << i;
        }
        syscall(SYS_exit, 0);
    }
    while (child > 0 && waitpid(child, NULL, __WCLONE) < 0 && errno == EINTR) {
    }
}

/* A filter cannot be read back, and it may answer a call by killing the process. The only safe way
 * to learn is to let a child try. */
unsigned sandbox_safe_calls(void)
{
    if (!sandbox_is_filtered()) {
        return (1U << CALLS) - 1;
    }
    unsigned *survived =
        mmap(NULL, sizeof *survived, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (survived == MAP_FAILED) {
        return 0;
    }
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* the child must run none of their handlers */
    for (int next = 0; next < CALLS; next++) {
        try_in_child(next, survived);
        while (*survived & (1U << next)) {
            next++;
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    unsigned calls = *survived;
    munmap(survived, sizeof *survived);
    return calls;
}
