#include "recorder/process.h"

#include "context/running_jobs.h"
#include "export/http/curl_guard.h"
#include "memory/alloc_hooks.h"
#include "os/self.h"
#include "os/signals.h"
#include "os/sigterm.h"
#include "os/thread.h"

#include <stdlib.h>

static void (*interpreter_before_fork)(void);
static void (*interpreter_in_child)(void);

/* Its destructor tells us that the main thread has ended. */
static pthread_key_t main_thread_key;
static bool has_main_thread_key;
static _Atomic bool has_main_thread_ended;

/* The timer of a postponed SIGTERM. Whoever takes it out must deal with the signal. */
static _Atomic int postponed_timer = -1;

/* This is how the child of a fork from another thread usually ends. */
static void on_main_thread_end(void *unused)
{
    (void)unused;
    has_main_thread_ended = true;
    recorders_stop();
}

static void watch_this_thread_as_main(void)
{
    if (has_main_thread_key) {
        pthread_setspecific(main_thread_key, &main_thread_key);
    }
}

static void before_fork(void)
{
    curl_guard_before_fork();
    profiler_threads_before_fork();
    interpreter_before_fork();
}

static void in_parent(void)
{
    profiler_threads_in_parent();
    curl_guard_in_parent();
}

static void in_child(void)
{
    interpreter_in_child();
    recorders_abandon();
    profiler_threads_in_child();
    curl_guard_in_child();
    running_jobs_forget();
    alloc_hooks_forget();
    postponed_timer = -1;
    has_main_thread_ended = false;
    watch_this_thread_as_main();
}

void process_install(void (*before)(void), void (*child)(void))
{
    if (interpreter_before_fork == NULL) {
        interpreter_before_fork = before;
        interpreter_in_child = child;
        has_main_thread_key = pthread_key_create(&main_thread_key, on_main_thread_end) == 0;
        pthread_atfork(before_fork, in_parent, in_child);
    }
}

static void at_exit(void)
{
    recorders_stop_at_exit();
    curl_guard_at_exit();
}

static void register_exit_handler(void)
{
    (void)atexit(at_exit);
}

void process_watch_exit(const recorder_config *config)
{
    static pthread_once_t without_curl = PTHREAD_ONCE_INIT;
    static pthread_once_t with_curl = PTHREAD_ONCE_INIT;
    if (recorder_config_exports(config)) {
        /* Exit handlers run in reverse order, so ours is registered again after the first use of
         * libcurl has registered the libraries' own. Running twice does no harm. */
        pthread_once(exporter_config_uploads(&config->export) ? &with_curl : &without_curl,
                     register_exit_handler);
    }
    if (thread_is_main(thread_native_id()) || has_main_thread_ended) {
        watch_this_thread_as_main();
    }
}

static bool take_postponed_sigterm(void)
{
    int timer = atomic_exchange(&postponed_timer, -1);
    if (timer >= 0) {
        sigterm_cancel(timer);
    }
    return timer >= 0;
}

/* The fork may hang, in a hook or waiting for the GIL, so a timer also sends the signal again. */
static bool postpone_sigterm(int64_t max_wait_ns)
{
    int timer = sigterm_send_later(max_wait_ns);
    if (timer < 0) {
        return false;
    }
    int none = -1;
    if (!atomic_compare_exchange_strong(&postponed_timer, &none, timer)) {
        sigterm_cancel(timer);
        return true; /* it merges with one that another thread has just postponed */
    }
    return recorders_are_paused() || !take_postponed_sigterm();
}

/* Signals are blocked, so that no handler runs between the resume and the taking of the timer. */
void process_resume_after_fork(void)
{
    sigset_t mask = signals_block();
    recorders_resume();
    bool was_postponed = take_postponed_sigterm();
    signals_restore(&mask);
    if (was_postponed) {
        sigterm_send();
    }
}

/* A signal is postponed only once. If it comes again while the recorders are still paused, there is
 * no thread to flush them, and it is passed on at once. */
static bool flush_before_sigterm(void)
{
    int64_t timeout_ns = recorders_longest_timeout_ns();
    if (timeout_ns == 0) {
        return true; /* nothing to send; in a vfork() child, the timer would be the parent's */
    }
    if (recorders_are_paused() && !take_postponed_sigterm() && postpone_sigterm(timeout_ns)) {
        return false;
    }
    if (!recorders_are_paused()) {
        recorders_flush();
    }
    return true;
}

void process_flush_on_sigterm(bool on)
{
    sigterm_intercept(on ? flush_before_sigterm : NULL);
}

void process_note_signal_handler(long number)
{
    sigterm_note_new_handler(number);
}
