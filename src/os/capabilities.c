#include "os/capabilities.h"

#include "os/sandbox.h"
#include "os/thread_locals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* From linux/capability.h, which a musl system may lack. */
typedef struct {
    uint32_t version;
    int tid; /* 0 for the caller */
} request;

enum {
    VERSION = 0x20080522,
    STATUS_BYTES = 1024,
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

typedef enum {
    USER_SAME,
    USER_DIFFERS,
    USER_UNKNOWN,
} user_match;

static user_match compare_user_with_main_thread(void)
{
    char status[STATUS_BYTES];
    char wanted[64];
    uid_t ids[3];
    int fd = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return USER_UNKNOWN;
    }
    ssize_t size = read(fd, status, sizeof status - 1);
    close(fd);
    if (size <= 0 || getresuid(&ids[0], &ids[1], &ids[2]) != 0) {
        return USER_UNKNOWN;
    }
    status[size] = '\0';
    snprintf(wanted, sizeof wanted, "\nUid:\t%u\t%u\t%u\t", ids[0], ids[1], ids[2]);
    return strstr(status, wanted) != NULL ? USER_SAME : USER_DIFFERS;
}

/* When another thread calls setuid(), the main one changes a little before this one or after it.
 * Its capabilities are then those of another user, and with them our next change could fail. */
static user_match get_of_main_thread(capabilities *out)
{
    user_match before = compare_user_with_main_thread();
    return get(getpid(), out) && compare_user_with_main_thread() == before ? before : USER_DIFFERS;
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
    /* With the C library's own signals blocked too, this thread's user cannot change meanwhile. */
    uint64_t all = UINT64_MAX;
    uint64_t mask;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, &mask, sizeof mask);
    bool is_settled = get_of_main_thread(&theirs) != USER_DIFFERS;
    if (is_settled) {
        take(&theirs);
        *seen = theirs;
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    return is_settled;
}

/* ThreadSanitizer cannot run a handler that it has not installed. */
#if defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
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
    if (thread_is_ours()) {
        capabilities theirs;
        user_match user = get_of_main_thread(&theirs);
        bool has_any = (theirs.halves[0].effective | theirs.halves[1].effective) != 0;
        if (user == USER_SAME || (user == USER_UNKNOWN && has_any)) {
            take(&theirs);
        }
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
         * not, ours go at the next check. */
        prctl(PR_SET_KEEPCAPS, 1);
        hook_change_of_user();
    }
}
