#include "os/sigterm.h"

#include "os/clock.h"
#include "os/library.h"
#include "os/self.h"
#include "os/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    DEFAULT = 0,
    ACTIONS = 5,
    NOT_OURS = -1,
    FIRST_SIGNATURE_BIT = 40, /* a real-time signal */
    SIGNATURE_BITS = 24,
};

typedef void handler(int number, siginfo_t *info, void *context);

static _Atomic(sigterm_callback *) interceptor;
static _Atomic pid_t owner; /* a vfork() child shares these variables, and must not change them */
static _Atomic(handler *) interpreters_handler;
static _Atomic bool is_handled_in_python;       /* as far as the interpreter knows */
static _Atomic(handler *) left_alone;           /* the last handler that was found not to need us */
static _Atomic(handler *) other_copys_stand_in; /* where the package is loaded twice */

/* Each action that we replace gets an entry point of its own, for good. The application can then
 * save ours and restore it or chain to it later, and it still means what it meant. */
static struct sigaction replaced[ACTIONS];
static _Atomic int replaced_count = DEFAULT + 1;
static _Atomic bool is_adding;

/* The thread that is inside each action's handler. The time ends that for one that never returns.
 */
static struct {
    _Atomic int32_t tid;
    _Atomic int64_t until_ns;
} calls[ACTIONS];

static _Atomic int repeat_timer = -1;
static _Atomic pid_t first_sender;
static _Atomic uid_t first_senders_user;

static void on_sigterm(int action, siginfo_t *info, void *context);

#define DEFINE_ENTRY(action)                                                                       \
    static void entry_##action(int number, siginfo_t *info, void *context)                         \
    {                                                                                              \
        (void)number;                                                                              \
        on_sigterm(action, info, context);                                                         \
    }

DEFINE_ENTRY(0)
DEFINE_ENTRY(1)
DEFINE_ENTRY(2)
DEFINE_ENTRY(3)
DEFINE_ENTRY(4)

static handler *const ENTRIES[ACTIONS] = {entry_0, entry_1, entry_2, entry_3, entry_4};

static struct sigaction current_action(void)
{
    struct sigaction now = {0};
    sigaction(SIGTERM, NULL, &now);
    return now;
}

static int action_behind(const struct sigaction *ours)
{
    for (int action = 0; action < ACTIONS; action++) {
        if (ours->sa_sigaction == ENTRIES[action]) {
            return action;
        }
    }
    return NOT_OURS;
}

/* The mask spells part of the handler's address, by which another copy of the package knows that
 * this stands for the default action. */
static struct sigaction stand_in(handler *entry)
{
    struct sigaction action = {.sa_sigaction = entry,
                               .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    uintptr_t signature = (uintptr_t)entry >> 4 | 1;
    for (int bit = 0; bit < SIGNATURE_BITS; bit++) {
        if (signature >> bit & 1) {
            sigaddset(&action.sa_mask, FIRST_SIGNATURE_BIT + bit);
        }
    }
    return action;
}

static bool means_default(const struct sigaction *action)
{
    struct sigaction model = stand_in(action->sa_sigaction);
    bool is_signed = true;
    for (int number = FIRST_SIGNATURE_BIT; number < FIRST_SIGNATURE_BIT + SIGNATURE_BITS;
         number++) {
        is_signed &= sigismember(&action->sa_mask, number) == sigismember(&model.sa_mask, number);
    }
    return is_signed || action->sa_handler == SIG_DFL || action->sa_sigaction == ENTRIES[DEFAULT];
}

/* The kernel has no compare-and-swap, so a change that the application made meanwhile is redone. */
static void replace(const struct sigaction *expected, const struct sigaction *wanted)
{
    struct sigaction found;
    if (sigaction(SIGTERM, wanted, &found) == 0 && found.sa_handler != expected->sa_handler &&
        found.sa_handler != wanted->sa_handler) {
        sigaction(SIGTERM, &found, NULL);
    }
}

static int find_or_add(const struct sigaction *theirs)
{
    if (atomic_exchange(&is_adding, true)) {
        return NOT_OURS;
    }
    int action = DEFAULT + 1;
    while (action < replaced_count && (replaced[action].sa_handler != theirs->sa_handler ||
                                       replaced[action].sa_flags != theirs->sa_flags)) {
        action++;
    }
    if (action == replaced_count && action < ACTIONS) {
        replaced[action] = *theirs;
        replaced_count++;
    }
    is_adding = false;
    return action < ACTIONS ? action : NOT_OURS;
}

static void step_aside(void)
{
    struct sigaction now = current_action();
    int action = action_behind(&now);
    if (action != NOT_OURS) {
        replace(&now, &replaced[action]);
    }
}

/* Two copies each replace the other once, and so each knows whom to hand the signal to. */
static void replace_default(const struct sigaction *found)
{
    if (found->sa_handler == SIG_DFL ||
        atomic_exchange(&other_copys_stand_in, found->sa_sigaction) != found->sa_sigaction) {
        struct sigaction ours = stand_in(ENTRIES[DEFAULT]);
        replace(found, &ours);
    }
}

static bool is_exit(const struct sigaction *action)
{
    return action->sa_handler == _exit || action->sa_handler == _Exit;
}

/* A library can tell that we stand in front of its handler, so we do that only where it may help.
 * Over a Python handler, one in the interpreter is faulthandler's, which at most passes it on. */
static bool may_end_process(const struct sigaction *theirs)
{
    static const char *const endings[] = {"_exit", "_Exit",  "quick_exit",   "raise",
                                          "kill",  "killpg", "pthread_kill", NULL};
    uintptr_t address = (uintptr_t)theirs->sa_sigaction;
    if (is_handled_in_python && library_holds_both(address, (uintptr_t)interpreters_handler)) {
        return false;
    }
    return is_exit(theirs) || library_may_call(address, endings);
}

static void get_in_front(const struct sigaction *theirs)
{
    int action = may_end_process(theirs) ? find_or_add(theirs) : NOT_OURS;
    if (action == NOT_OURS && !is_adding) {
        left_alone = theirs->sa_sigaction;
    }
    if (action != NOT_OURS) {
        struct sigaction ours = *theirs;
        ours.sa_sigaction = ENTRIES[action];
        ours.sa_flags = (int)(((unsigned)ours.sa_flags | SA_SIGINFO) & ~(unsigned)SA_RESETHAND);
        replace(theirs, &ours);
    }
}

void sigterm_watch(void)
{
    if (interceptor == NULL) {
        return;
    }
    struct sigaction theirs = current_action();
    /* An ignored signal ends nothing, and must stay ignored in the programs that we exec. */
    if (theirs.sa_handler == SIG_IGN || action_behind(&theirs) != NOT_OURS ||
        (theirs.sa_handler != SIG_DFL &&
         (theirs.sa_sigaction == interpreters_handler || theirs.sa_sigaction == left_alone))) {
        return;
    }
    (means_default(&theirs) ? replace_default : get_in_front)(&theirs);
    if (interceptor == NULL) {
        step_aside();
    }
}

sigterm_callback *sigterm_intercept(sigterm_callback *callback)
{
    owner = getpid();
    sigterm_callback *earlier = atomic_exchange(&interceptor, callback);
    if (callback != NULL) {
        sigterm_watch();
    } else {
        step_aside();
    }
    return earlier;
}

void sigterm_note_interpreters_action(void)
{
    struct sigaction now = current_action();
    int action = action_behind(&now); /* the sampler may have been quicker */
    const struct sigaction *theirs = action != NOT_OURS ? &replaced[action] : &now;
    is_handled_in_python = !means_default(theirs) && theirs->sa_handler != SIG_IGN;
    left_alone = NULL;
    if (is_handled_in_python) {
        interpreters_handler = theirs->sa_sigaction;
        step_aside();
    }
    sigterm_watch();
}

bool sigterm_would_kill(void)
{
    struct sigaction now = current_action();
    return means_default(&now);
}

bool sigterm_is_pending(void)
{
    sigset_t pending;
    sigset_t mask = signals_block(); /* only blocked signals count */
    sigpending(&pending);
    signals_restore(&mask);
    return sigismember(&pending, SIGTERM) == 1;
}

void sigterm_kill(void)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGTERM);
    handler *other = NULL;
    if (owner == getpid()) {
        interceptor = NULL;
        other = atomic_exchange(&other_copys_stand_in, NULL);
    }
    struct sigaction next = other != NULL ? stand_in(other) : replaced[DEFAULT];
    sigaction(SIGTERM, &next, NULL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    /* Not raise(): in a vfork() child, musl's would send the signal to the parent. */
    syscall(SYS_tgkill, getpid(), thread_native_id(), SIGTERM);
}

/* With raw system calls, as the C library's timer_create() may allocate. */
bool sigterm_repeat_after(int64_t delay_ns)
{
    int timer = repeat_timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL,
                             .sigev_signo = SIGTERM,
                             .sigev_value.sival_ptr = (void *)&repeat_timer};
    if (timer < 0 && syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0) {
        return false;
    }
    repeat_timer = timer;
    struct itimerspec once = {.it_value = timespec_of(delay_ns)};
    return syscall(SYS_timer_settime, timer, 0, &once, NULL) == 0;
}

void sigterm_forget(void)
{
    owner = getpid();
    repeat_timer = -1;
    is_adding = false;
}

static bool may_pass_on(sigterm_outcome outcome)
{
    sigterm_callback *callback = interceptor;
    return callback == NULL || callback(outcome);
}

static void call(const struct sigaction *theirs, siginfo_t *info, void *context)
{
    if (theirs->sa_flags & SA_SIGINFO) {
        theirs->sa_sigaction(SIGTERM, info, context);
    } else {
        theirs->sa_handler(SIGTERM);
    }
}

/* A handler that chains to ours would not have called the default action, so then we do nothing.
 * But another thread may also have replaced ours since the kernel chose it. */
static void stand_in_for_default(siginfo_t *info, void *context)
{
    struct sigaction now = current_action();
    if (means_default(&now)) {
        sigterm_outcome outcome = getpid() == 1 ? SIGTERM_IS_DROPPED : SIGTERM_KILLS;
        if (may_pass_on(outcome) && outcome == SIGTERM_KILLS) {
            sigterm_kill();
        }
    } else if (now.sa_sigaction == interpreters_handler) {
        call(&now, info, context);
    }
}

/* A handler may ask who sent the signal: PyTorch's exits quietly only if it was the parent. */
static void keep_sender_through_repeats(siginfo_t *info)
{
    if (info->si_code == SI_TIMER && info->si_value.sival_ptr == (void *)&repeat_timer) {
        *info = (siginfo_t){.si_signo = SIGTERM, .si_code = SI_USER};
        info->si_pid = first_sender;
        info->si_uid = first_senders_user;
    } else {
        first_sender = info->si_pid;
        first_senders_user = info->si_uid;
    }
}

static void stand_in_front(int action, siginfo_t *info, void *context)
{
    const struct sigaction *theirs = &replaced[action];
    struct sigaction now = current_action();
    /* A handler that was set a second time may have saved us as the one to chain to. */
    if (calls[action].tid == thread_native_id() && clock_monotonic_ns() < calls[action].until_ns) {
        return;
    }
    if (action_behind(&now) == action && theirs->sa_sigaction != interpreters_handler) {
        if (now.sa_flags & SA_SIGINFO) { /* signal() restores us without it */
            keep_sender_through_repeats(info);
        }
        if (!may_pass_on(is_exit(theirs) ? SIGTERM_EXITS : SIGTERM_IS_HANDLED)) {
            return;
        }
        /* Their handler finds the action as it would have without us. */
        replace(&now, (unsigned)theirs->sa_flags & SA_RESETHAND ? &replaced[DEFAULT] : theirs);
    }
    calls[action].until_ns = clock_monotonic_ns() + NS_PER_S;
    calls[action].tid = thread_native_id();
    call(theirs, info, context);
    calls[action].tid = 0;
}

static void on_sigterm(int action, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    if (action == DEFAULT) {
        stand_in_for_default(info, context);
    } else {
        stand_in_front(action, info, context);
    }
    errno = saved_errno;
}
