#include "os/thread.h"

#include "os/capabilities.h"
#include "os/clock.h"
#include "os/sched.h"
#include "os/self.h"
#include "os/signals.h"
#include "os/thread_locals.h"

#include <errno.h>
#include <locale.h>
#include <sys/prctl.h>

enum {
    STACK_BYTES = 1 << 20,
    MAX_PROFILER_THREADS = 64, /* more can run, but their CPU counts as the application's */
};

static _Atomic int32_t live_tids[MAX_PROFILER_THREADS];
static _Atomic bool is_idle[MAX_PROFILER_THREADS + 1];
static _Atomic int64_t ended_cpu_ns;

/* A thread moves its CPU from its clock to `ended_cpu_ns` between these two counts. */
static _Atomic unsigned ends_begun;
static _Atomic unsigned ends_done;

/* MAX_PROFILER_THREADS if there is none. */
static int take_slot(int32_t tid)
{
    int slot = 0;
    while (slot < MAX_PROFILER_THREADS &&
           !atomic_compare_exchange_strong(&live_tids[slot], &(int32_t){0}, tid)) {
        slot++;
    }
    is_idle[slot] = false;
    return slot;
}

static void leave_slot(int slot)
{
    ends_begun++;
    if (slot < MAX_PROFILER_THREADS) {
        live_tids[slot] = 0;
    }
    ended_cpu_ns += clock_own_cpu_ns();
    ends_done++;
}

static void *thread_main(void *argument)
{
    profiler_thread *thread = argument;
    thread_locals locals = {0};
    thread_locals_use(&locals);
    int32_t tid = thread_native_id();
    thread->tid = tid;
    sandbox_inherit(thread->sandbox);
    capabilities_prepare_thread();
    prctl(PR_SET_NAME, thread->name);
    int slot = take_slot(tid);
    thread->slot = slot;
    /* In any other locale, formatting an error message reads the environment. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    uselocale(plain);
    thread->run(thread->argument);
    uselocale(LC_GLOBAL_LOCALE);
    if (plain != NULL) {
        freelocale(plain);
    }
    leave_slot(slot);
    thread_locals_use(NULL);
    return NULL;
}

/* When glibc reuses a stack, it frees the old thread's storage before it clears the pointer to it.
 * The child of a fork in between would free it again when it starts its first thread. */
static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int32_t held_for_fork_by;

/* With a timeout, as this thread may hold a lock of the dynamic loader that the creator needs. */
void profiler_threads_before_fork(void)
{
    struct timespec until = timespec_of(clock_unix_ns() + NS_PER_S);
    if (pthread_mutex_timedlock(&creation, &until) == 0) {
        held_for_fork_by = thread_native_id();
    }
}

void profiler_threads_in_parent(void)
{
    int32_t self = thread_native_id();
    if (atomic_compare_exchange_strong(&held_for_fork_by, &self, 0)) {
        pthread_mutex_unlock(&creation);
    }
}

void profiler_threads_in_child(void)
{
    if (atomic_exchange(&held_for_fork_by, 0) != 0) {
        pthread_mutex_unlock(&creation); /* ThreadSanitizer does not see an assignment free it */
    }
    creation = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (int i = 0; i < MAX_PROFILER_THREADS; i++) {
        live_tids[i] = 0;
    }
    ended_cpu_ns = 0;
    ends_begun = ends_done = 0;
}

int profiler_thread_start(profiler_thread *thread, const char *name, void (*run)(void *),
                          void *argument)
{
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
    int64_t unused;
    for (int i = 0; i < 1000 && clock_thread_cpu_ns(tid, &unused); i++) {
        clock_sleep_ns(20 * NS_PER_US);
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

static int64_t add_up_cpu_ns(void)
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

int64_t profiler_threads_cpu_ns(void)
{
    for (int tries_left = 1000;; tries_left--) {
        unsigned done = ends_done;
        int64_t total = add_up_cpu_ns();
        if (ends_begun == done || tries_left == 0) {
            return total;
        }
        clock_sleep_ns(20 * NS_PER_US);
    }
}

void profiler_thread_note_idle(const profiler_thread *self, bool idle)
{
    atomic_store_explicit(&is_idle[self->slot], idle, memory_order_relaxed);
}

bool profiler_threads_wait_for_a_lock(void)
{
    for (int i = 0; i < MAX_PROFILER_THREADS; i++) {
        int32_t tid = live_tids[i];
        if (tid != 0 && !is_idle[i] && sched_may_wait_for_a_lock(tid) && !is_idle[i] &&
            live_tids[i] == tid) {
            return true;
        }
    }
    return false;
}
