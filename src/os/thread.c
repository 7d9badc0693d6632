#include "os/thread.h"

#include "os/clock.h"

#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    STACK_BYTES = 1 << 20,
    MAX_PROFILER_THREADS = 64, /* any more run, but their CPU is taken for the application's */
    /* From linux/futex.h, which a musl system may lack. */
    FUTEX_WAKE_IN_PROCESS = 129,
    FUTEX_WAIT_UNTIL_IN_PROCESS = 137,
};

static _Atomic int32_t live_tids[MAX_PROFILER_THREADS];
static _Atomic int64_t ended_cpu_ns;

static struct timespec timespec_of(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S};
}

int32_t thread_native_id(void)
{
    return (int32_t)syscall(SYS_gettid);
}

sigset_t signals_block(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

void signals_restore(const sigset_t *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

/* Raw calls, as the C library's timer_create() may allocate. */
int signal_later(int number, int64_t delay_ns)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = number};
    struct itimerspec once = {.it_value = timespec_of(delay_ns)};
    int timer = -1;
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0) {
        return -1;
    }
    if (syscall(SYS_timer_settime, timer, 0, &once, NULL) != 0) {
        signal_cancel(timer);
        return -1;
    }
    return timer;
}

void signal_cancel(int timer)
{
    syscall(SYS_timer_delete, timer);
}

static void replace_live_tid(int32_t from, int32_t to)
{
    for (int i = 0; i < MAX_PROFILER_THREADS; i++) {
        int32_t expected = from;
        if (atomic_compare_exchange_strong(&live_tids[i], &expected, to)) {
            return;
        }
    }
}

static void *thread_main(void *argument)
{
    profiler_thread *thread = argument;
    int32_t tid = thread_native_id();
    thread->tid = tid;
    sandbox_inherit(thread->sandbox);
    prctl(PR_SET_NAME, thread->name);
    replace_live_tid(0, tid);
    /* In any other locale, the wording of an error reads the environment. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    uselocale(plain);
    thread->run(thread->argument);
    uselocale(LC_GLOBAL_LOCALE);
    if (plain != NULL) {
        freelocale(plain);
    }
    replace_live_tid(tid, 0);
    ended_cpu_ns += clock_own_cpu_ns();
    return NULL;
}

/* As glibc reuses a stack, it frees the old thread's storage and only then forgets it. The child of
 * a fork in between would free it again at its first new thread. */
static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int32_t held_for_fork_by;

/* Not for ever: this thread may hold a lock of the loader's, which the creator needs. */
static void hold_creation(void)
{
    struct timespec until = timespec_of(clock_unix_ns() + NS_PER_S);
    if (pthread_mutex_timedlock(&creation, &until) == 0) {
        held_for_fork_by = thread_native_id();
    }
}

static void release_creation(void)
{
    int32_t self = thread_native_id();
    if (atomic_compare_exchange_strong(&held_for_fork_by, &self, 0)) {
        pthread_mutex_unlock(&creation);
    }
}

static void renew_creation(void)
{
    if (atomic_exchange(&held_for_fork_by, 0) != 0) {
        pthread_mutex_unlock(&creation); /* ThreadSanitizer does not see an assignment free it */
    }
    creation = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void watch_forks(void)
{
    pthread_atfork(hold_creation, release_creation, renew_creation);
}

int profiler_thread_start(profiler_thread *thread, const char *name, void (*run)(void *),
                          void *argument)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    thread->run = run;
    thread->argument = argument;
    thread->name = name;
    thread->sandbox = sandbox_for_new_thread();

    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error != 0) {
        return error;
    }
    /* The mask is inherited. Blocking inside the new thread would leave it a moment in which to
     * take a signal that the application is waiting for. */
    sigset_t before = signals_block();
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_mutex_lock(&creation);
    error = pthread_create(&thread->handle, &attributes, thread_main, thread);
    if (error == EINVAL) { /* the application's thread-local storage does not fit in our stack */
        error = pthread_create(&thread->handle, NULL, thread_main, thread);
    }
    pthread_mutex_unlock(&creation);
    signals_restore(&before);
    pthread_attr_destroy(&attributes);
    thread->started = error == 0;
    return error;
}

/* A join returns a moment before the kernel forgets the thread, and a fork in that moment would
 * still draw CPython's "multi-threaded" warning. */
static void wait_until_reaped(int32_t tid)
{
    const struct timespec pause = timespec_of(20 * NS_PER_US);
    int64_t unused;
    for (int i = 0; i < 1000 && clock_thread_cpu_ns(tid, &unused); i++) {
        nanosleep(&pause, NULL);
    }
}

bool profiler_thread_join(profiler_thread *thread, int64_t deadline_ns)
{
    if (!thread->started) {
        return true;
    }
    struct timespec until = timespec_of(clock_unix_ns() + (deadline_ns - clock_monotonic_ns()));
    if (pthread_timedjoin_np(thread->handle, NULL, &until) != 0) {
        return false;
    }
    thread->started = false;
    wait_until_reaped(thread->tid);
    return true;
}

int64_t profiler_threads_cpu_ns(void)
{
    int64_t total = ended_cpu_ns;
    for (int i = 0; i < MAX_PROFILER_THREADS; i++) {
        int64_t cpu_ns;
        if (clock_thread_cpu_ns(live_tids[i], &cpu_ns)) {
            total += cpu_ns;
        }
    }
    return total;
}

void profiler_threads_forget(void)
{
    for (int i = 0; i < MAX_PROFILER_THREADS; i++) {
        live_tids[i] = 0;
    }
    ended_cpu_ns = 0;
}

uint32_t wakeup_count(wakeup *b)
{
    return b->rings;
}

void wakeup_notify(wakeup *b)
{
    b->rings++;
    syscall(SYS_futex, &b->rings, FUTEX_WAKE_IN_PROCESS, INT_MAX, NULL, NULL, 0);
}

void wakeup_wait(wakeup *b, uint32_t seen, int64_t deadline_ns)
{
    struct timespec until = timespec_of(deadline_ns);
    syscall(SYS_futex, &b->rings, FUTEX_WAIT_UNTIL_IN_PROCESS, seen, &until, NULL, UINT32_MAX);
}

size_t thread_stack_left(void)
{
    static _Thread_local bool has_asked;
    static _Thread_local void *lowest;
    static _Thread_local size_t size;
    pthread_attr_t attributes;
    if (!has_asked && thread_native_id() != getpid() &&
        pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
    has_asked = true;
    size_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest;
    return left < size ? left : SIZE_MAX;
}
