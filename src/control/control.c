#include "control/control.h"

#include "base/log.h"
#include "control/server.h"
#include "os/clock.h"
#include "os/io_wait.h"
#include "os/local_socket.h"
#include "os/signals.h"
#include "os/thread_locals.h"
#include "recorder/process.h"

#include <errno.h>

#define SHARED_TABLE_CHECK_NS NS_PER_S
#define ALERT_NS NS_PER_S
#define ALERT_CHECK_NS (50 * NS_PER_MS)

static void begin(void *unused);
static int64_t step(void *unused);
static void end(void *unused, bool is_stop);
static bool sleep_until(void *unused, int64_t due_ns);
static void interrupt(void *unused);

static const pausable_work work = {"ddprof-control", begin, step, end, sleep_until, interrupt};

/* Held to start or end the thread, which itself never takes it. The thread is only ever paused, and
 * never stopped for good, so nothing here has to be freed. */
static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
static pausable_thread thread = {.work = &work};
static _Atomic bool is_wanted;
static _Atomic bool is_pausing;
static io_wait waiter;

static pthread_mutex_t settings_lock = PTHREAD_MUTEX_INITIALIZER; /* held only for a copy */
static sampler_config settings;

/* The thread's, while there is one. */
static server srv;
static int64_t alert_until_ns;

/* A filter can be added to this thread while it sleeps. */
static bool sandbox_allows_socket(void)
{
    return (sandbox_for_new_thread().safe_calls & CALLS_FOR_CONTROL) == CALLS_FOR_CONTROL;
}

static void begin(void *unused)
{
    (void)unused;
    descriptors_make_private();
    io_wait_begin(&waiter);
}

static int64_t step(void *unused)
{
    (void)unused;
    if (!is_wanted || !sandbox_allows_socket()) {
        server_disconnect(&srv);
        server_end_sessions(&srv);
        bool may_pass = sandbox_last_answer().filters == FILTERS_UNKNOWN;
        return may_pass ? clock_monotonic_ns() + (5 * NS_PER_S) : INT64_MAX;
    }
    server_context context = {.is_pausing = &is_pausing, .is_wanted = &is_wanted};
    pthread_mutex_lock(&settings_lock);
    context.own = settings;
    pthread_mutex_unlock(&settings_lock);
    int64_t due_ns = server_step(&srv, &context);
    /* Nothing tells us when the application closes our socket. */
    int64_t check_ns = clock_monotonic_ns() + SHARED_TABLE_CHECK_NS;
    bool is_exposed = srv.listener.in_use && !this_thread()->has_private_descriptors;
    return is_exposed && check_ns < due_ns ? check_ns : due_ns;
}

static void end(void *unused, bool is_stop)
{
    (void)unused;
    (void)is_stop;
    server_disconnect(&srv);
    io_wait_end(&waiter);
    if (!is_wanted) {
        server_end_sessions(&srv);
    }
}

static bool sleep_until(void *unused, int64_t due_ns)
{
    (void)unused;
    if (!srv.listener.in_use || server_is_flooded(&srv)) {
        return false;
    }
    /* A setuid() from C interrupts us before its caller has changed. We follow the main thread's
     * capabilities only between steps, and on standby no sampler would wake us for one. */
    int64_t now_ns = clock_monotonic_ns();
    bool checks_sooner = now_ns < alert_until_ns && now_ns + ALERT_CHECK_NS < due_ns;
    int error = io_wait_until(checks_sooner ? now_ns + ALERT_CHECK_NS : due_ns);
    if (error == EINTR) {
        alert_until_ns = clock_monotonic_ns() + ALERT_NS;
    }
    return error == 0 || error == EINTR;
}

static void interrupt(void *unused)
{
    (void)unused;
    io_wait_interrupt(&waiter);
}

static sigset_t lock_lifecycle(void)
{
    sigset_t before = signals_block();
    pthread_mutex_lock(&lifecycle);
    return before;
}

static void unlock_lifecycle(const sigset_t *before)
{
    pthread_mutex_unlock(&lifecycle);
    signals_restore(before);
}

/* These two are called with `lifecycle` held. */
static void end_thread(void)
{
    is_pausing = true;
    pausable_thread_pause(&thread);
}

static int start_thread(void)
{
    is_pausing = false;
    return pausable_thread_resume(&thread);
}

static void control_pause(void)
{
    sigset_t mask = lock_lifecycle();
    end_thread(); /* even if it is not wanted, as a stop may have left it */
    unlock_lifecycle(&mask);
}

static void control_resume(void)
{
    static log_limiter limiter;
    sigset_t mask = lock_lifecycle();
    if (is_wanted && start_thread() != 0) {
        log_message(LOG_INFO, &limiter,
                    "dump, top and record cannot reach this process: "
                    "the socket's thread could not be restarted");
    }
    unlock_lifecycle(&mask);
}

void control_stop(void)
{
    sigset_t mask = lock_lifecycle();
    is_wanted = false;
    /* Only a fork could tell whether a new filter lets us wake the thread, and the filter may kill
     * for that fork. The thread then closes its socket when it next wakes. */
    if (thread.thread.started && sandbox_is_known(thread.thread.sandbox)) {
        end_thread();
    }
    if (!thread.thread.started) { /* it may have ended earlier, for a fork */
        server_end_sessions(&srv);
    }
    unlock_lifecycle(&mask);
}

static void control_abandon(void)
{
    lifecycle = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    settings_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    thread = (pausable_thread){.work = &work};
    waiter = (io_wait){0};
    is_wanted = false;
    server_abandon(&srv);
}

/* If the sandbox cannot be checked just now, the thread tries again later. */
static int find_obstacle(void)
{
    if (sandbox_allows_socket()) {
        return local_socket_find_obstacle();
    }
    return sandbox_last_answer().filters == FILTERS_UNKNOWN ? 0 : ENOTSUP;
}

int control_start(const sampler_config *own)
{
    static const process_listener listener = {control_pause, control_resume, control_stop,
                                              control_abandon};
    int obstacle = is_wanted ? 0 : find_obstacle();
    if (obstacle != 0) {
        return obstacle;
    }
    process_watch_listener(&listener);
    pausable_thread_follow_all(&thread);
    sigset_t mask = lock_lifecycle();
    pthread_mutex_lock(&settings_lock);
    settings = *own;
    pthread_mutex_unlock(&settings_lock);
    bool is_listening = is_wanted && !is_pausing && thread.thread.started;
    is_wanted = true;
    int error = is_listening ? 0 : start_thread();
    unlock_lifecycle(&mask);
    return error;
}
