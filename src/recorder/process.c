#include "recorder/process.h"

#include "context/running_jobs.h"
#include "events/cpu_events.h"
#include "events/exception_events.h"
#include "export/http/curl_guard.h"
#include "interp/births.h"
#include "memory/alloc_hooks.h"
#include "os/clock.h"
#include "os/command.h"
#include "os/self.h"
#include "os/sigint.h"
#include "os/sigterm.h"
#include "os/thread.h"
#include "recorder/termination.h"

#include <stdlib.h>

static void (*interpreter_before_fork)(void);
static void (*interpreter_in_child)(void);
static _Atomic(const process_listener *) control;

/* Its destructor tells us that the main thread has ended. */
static pthread_key_t main_thread_key;
static bool has_main_thread_key;
static _Atomic bool has_main_thread_ended;

/* The thread that is in os._exit() or flushing for an exec, and so has decided the ending; or 0. */
static _Atomic int32_t ending_thread;

/* This is how the child of a fork from another thread usually ends. */
static void on_main_thread_end(void *unused)
{
    (void)unused;
    has_main_thread_ended = true;
    if (control != NULL) {
        control->pause(); /* a stop alone may leave its thread */
        control->stop();
    }
    recorders_stop();
}

static void watch_this_thread_as_main(void)
{
    if (has_main_thread_key) {
        pthread_setspecific(main_thread_key, &main_thread_key);
    }
}

static void watch_main_thread(void)
{
    if (thread_is_main(thread_native_id()) || has_main_thread_ended) {
        watch_this_thread_as_main();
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
    if (control != NULL) {
        control->abandon();
    }
    recorders_abandon();
    births_forget_readers();
    profiler_threads_in_child();
    curl_guard_in_child();
    running_jobs_forget();
    requests_forget();
    alloc_hooks_forget();
    exception_events_forget();
    cpu_signal_forget();
    termination_forget();
    sigint_watch_end(true);
    ending_thread = 0;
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

void process_yield_to_ending(void)
{
    termination_finish_if_begun();
    for (int32_t tid; (tid = ending_thread) != 0 && tid != thread_native_id();) {
        clock_sleep_ns(50 * NS_PER_MS);
    }
}

static void claim_ending(void)
{
    do {
        process_yield_to_ending();
    } while (!atomic_compare_exchange_strong(&ending_thread, &(int32_t){0}, thread_native_id()) &&
             ending_thread != thread_native_id());
}

ending_guard process_begin_ending(void)
{
    process_yield_to_ending();
    return (ending_guard){timers_pause(), sigint_watch_begin(SIGINT_SWALLOW)};
}

void process_leave_ending(const ending_guard *guard)
{
    process_yield_to_ending();
    sigint_watch_end(guard->is_watching);
    timers_resume(&guard->timers);
}

static void at_exit(void)
{
    ending_guard guard = process_begin_ending();
    recorders_stop_at_exit();
    process_leave_ending(&guard);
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
    watch_main_thread();
}

void process_watch_listener(const process_listener *listener)
{
    control = listener;
    watch_main_thread();
}

void process_exit_now(int status, void (*last_step)(void))
{
    if (recorders_have_something_to_send() || last_step != NULL) {
        claim_ending();
        process_begin_ending();
        cpu_signal_suspend();
        signals_disarm();
        recorders_stop_at_exit();
        termination_finish_if_begun();
    }
    if (last_step != NULL) {
        last_step();
    }
    exit_at_once(status);
}

/* The recorders go on, as an exec can fail. Its timers and a Ctrl-C are still the application's. */
void process_before_exec(void)
{
    process_yield_to_ending();
    if (recorders_have_something_to_send()) {
        claim_ending();
        ending_guard guard = {timers_pause(), sigint_watch_begin(SIGINT_PASS_ON)};
        recorders_flush_for_ending();
        process_leave_ending(&guard);
        ending_thread = 0;
    }
}

void process_pause(void)
{
    process_yield_to_ending();
    if (control != NULL) {
        control->pause();
    }
    recorders_pause();
}

void process_resume(void)
{
    recorders_resume();
    if (control != NULL) {
        control->resume();
    }
}

bool process_flush_on_sigterm(bool on)
{
    return termination_flush_first(on);
}

void process_note_signal_sent(long number)
{
    if (number == SIGTERM) {
        termination_wait_for_own_signal();
    }
}

void process_note_signal_action(long number)
{
    if (number == SIGTERM) {
        sigterm_note_interpreters_action();
    }
}

void process_before_signal_action(long number)
{
    if (number == CPU_TIMER_SIGNAL) {
        cpu_signal_suspend();
    }
}

void process_after_signal_action(long number, uintptr_t in_interpreter)
{
    if (number == CPU_TIMER_SIGNAL) {
        cpu_events_report(cpu_signal_resume());
    } else {
        cpu_signal_note_action((int)number, in_interpreter);
        cpu_events_report(cpu_signal_recheck());
    }
}

void process_note_signal_actions(uintptr_t in_interpreter)
{
    cpu_signal_note_actions(in_interpreter);
}

void process_note_signal_mask(void)
{
    cpu_timers_note_own_mask();
}
