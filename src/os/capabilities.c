#include "os/capabilities.h"

#include "os/sandbox.h"
#include "os/thread_locals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* From linux/capability.h, which a musl system may lack. */
typedef struct {
    uint32_t version;
    int tid; /* 0 for the caller */
} request;

enum {
    VERSION = 0x20080522
};

/* A sandbox may have been entered while this thread slept. */
static bool has_entered_sandbox(void)
{
    return sandbox_last_answer().filters == 0 && sandbox_is_filtered();
}

static bool get(int tid, capabilities *out)
{
    unsigned needed = CALL_CAPGET | CALL_CAPSET;
    *out = (capabilities){0};
    return (sandbox_last_answer().safe_calls & needed) == needed && !has_entered_sandbox() &&
           syscall(SYS_capget, &(request){VERSION, tid}, out) == 0;
}

static bool are_equal(const capabilities *a, const capabilities *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Most processes have none, and can never gain any. */
static bool are_none(const capabilities *set)
{
    return are_equal(set, &(capabilities){0});
}

capabilities capabilities_of_this_thread(void)
{
    capabilities own;
    get(0, &own);
    return own;
}

/* As far as this thread may. */
static void take(const capabilities *theirs)
{
    capabilities own;
    /* Sandboxes often forbid this call, straight after the change that brings us here. */
    if (sandbox_count_filters() != sandbox_last_answer().filters || !get(0, &own)) {
        return;
    }
    for (int i = 0; i < 2; i++) {
        own.halves[i].permitted &= theirs->halves[i].permitted;
        own.halves[i].inheritable &= theirs->halves[i].inheritable;
        own.halves[i].effective = own.halves[i].permitted & theirs->halves[i].effective;
    }
    syscall(SYS_capset, &(request){VERSION, 0}, &own);
}

bool capabilities_follow_main_thread(capabilities *seen)
{
    capabilities theirs;
    if (are_none(seen)) {
        return false;
    }
    if (!get(getpid(), &theirs)) {
        if (has_entered_sandbox()) {
            sandbox_safe_calls(); /* for the next step */
        }
        return false;
    }
    if (are_equal(seen, &theirs)) {
        return false;
    }
    sandbox_safe_calls();
    take(&theirs);
    *seen = theirs;
    return true;
}

#ifdef __GLIBC__
/* glibc's setuid() sends this signal to have every other thread make the same call. Its own
 * sigaction() refuses the number, so this is the kernel's structure. */
enum {
    SIGSETXID = 33
};

typedef void handler(int number, siginfo_t *info, void *context);

typedef struct {
    handler *function;
    unsigned long flags;
    unsigned long rest[2];
} kernel_action;

static _Atomic(handler *) glibcs_handler;

static void before_change_of_user(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    capabilities theirs;
    if (thread_is_ours() && get(getpid(), &theirs)) {
        take(&theirs);
    }
    errno = saved_errno;
    glibcs_handler(number, info, context);
}

static void hook_change_of_user(void)
{
    kernel_action action = {0};
    handler *none = NULL;
    if (glibcs_handler == NULL &&
        syscall(SYS_rt_sigaction, SIGSETXID, NULL, &action, sizeof(uint64_t)) == 0 &&
        (action.flags & SA_SIGINFO) && (uintptr_t)action.function > (uintptr_t)SIG_IGN &&
        atomic_compare_exchange_strong(&glibcs_handler, &none, action.function)) {
        action.function = before_change_of_user;
        syscall(SYS_rt_sigaction, SIGSETXID, &action, NULL, sizeof(uint64_t));
    }
}
#else
static void hook_change_of_user(void)
{
}
#endif

void capabilities_prepare_thread(void)
{
    capabilities own = capabilities_of_this_thread();
    if (!are_none(&own)) {
        /* We cannot ask whether the main thread keeps its own through a change of user. If it does
         * not, ours go at the next step. */
        prctl(PR_SET_KEEPCAPS, 1);
        hook_change_of_user();
    }
}
