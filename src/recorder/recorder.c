#include "recorder/recorder.h"

#include "base/log.h"
#include "context/running_jobs.h"
#include "memory/alloc_hooks.h"
#include "os/clock.h"
#include "os/thread.h"
#include "recorder/sampling_thread.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_RECORDERS = 32
};

/* A stop must outlast a tick and the closing of a window, however short the upload timeout. */
#define LEAST_SAMPLER_WAIT_NS (2 * NS_PER_S)

struct recorder {
    sampling_thread sampling;
    exporter *exporter; /* or NULL */
    int64_t timeout_ns;
    unsigned process; /* the value of `forks` that it was made under */

    /* With `lifecycle`. A fork leaves alone the threads that a stop is waiting for. */
    _Atomic int64_t stop_deadline_ns; /* 0 until a stop begins */
    bool is_ending_exporter;

    bool is_stuck; /* its thread outlived the stop, so it is never freed */
    _Atomic bool is_stopped;
    wakeup stopped;
};

/* Held to start or end any of our threads, and never while waiting for the network. */
static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(recorder *) running[MAX_RECORDERS];
static _Atomic unsigned visitors; /* go through `running` without the lock, so nothing is freed */
static _Atomic bool is_paused;
static _Atomic int postponed_signal;
static _Atomic int postponed_timer = -1; /* whoever takes it out deals with the signal */
static unsigned forks;                   /* written only by a new child */
static _Atomic pid_t running_in; /* differs from ours after a raw clone, which runs no handler */

static pthread_key_t main_thread_key;
static bool has_main_thread_key;
static _Atomic bool has_main_thread_ended;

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

static bool is_inherited(const recorder *rec)
{
    return rec->process != forks;
}

/* A process whose main thread returns, as that of a child forked from a thread does, ends with its
 * last thread. Ours would keep it alive for ever. */
static void stop_all_with_main_thread(void *unused)
{
    (void)unused;
    has_main_thread_ended = true;
    visitors++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = running[i];
        if (rec != NULL) {
            window_free(recorder_stop(rec, true));
        }
    }
    visitors--;
}

static void take_for_main_thread(void)
{
    if (has_main_thread_key) {
        pthread_setspecific(main_thread_key, &main_thread_key);
    }
}

/* Also runs after a fork from C, with our threads caught anywhere: no lock of ours is taken. */
static void abandon_all_in_child(void)
{
    forks++;
    is_paused = false;
    postponed_timer = -1;
    visitors = 0;
    lifecycle = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = atomic_exchange(&running[i], NULL);
        if (rec != NULL) {
            sampling_thread_abandon(&rec->sampling);
        }
        if (rec != NULL && rec->exporter != NULL) {
            exporter_abandon(rec->exporter);
        }
    }
    profiler_threads_forget();
    running_jobs_forget();
    alloc_hooks_forget();
    has_main_thread_ended = false;
    take_for_main_thread();
}

static void watch_forks(void)
{
    has_main_thread_key = pthread_key_create(&main_thread_key, stop_all_with_main_thread) == 0;
    pthread_atfork(NULL, NULL, abandon_all_in_child);
}

static void flush_until(recorder *rec, int64_t deadline_ns)
{
    sampling_thread_flush(&rec->sampling, deadline_ns);
    exporter_drain(rec->exporter, deadline_ns);
}

/* For an exit that skips Python's handlers. A recorder that they have stopped is no longer here. */
static void stop_all_at_exit(void)
{
    visitors++;
    for (size_t i = 0; i < MAX_RECORDERS && running_in == getpid(); i++) {
        recorder *rec = running[i];
        if (rec == NULL || rec->exporter == NULL) {
            continue;
        }
        /* A stop that is under way may be this thread's, interrupted by a handler that exits. So we
         * wait for its window, and not for its end. */
        int64_t stop_deadline_ns = rec->stop_deadline_ns;
        if (stop_deadline_ns != 0) {
            flush_until(rec, stop_deadline_ns);
        } else {
            recorder_stop(rec, true);
        }
    }
    visitors--;
}

static void watch_exit(void)
{
    (void)atexit(stop_all_at_exit);
}

int recorder_new(const recorder_config *config, safe_reader *reader, recorder **out)
{
    static pthread_once_t fork_once = PTHREAD_ONCE_INIT;
    static pthread_once_t exit_once = PTHREAD_ONCE_INIT;
    static pthread_once_t upload_once = PTHREAD_ONCE_INIT;
    pthread_once(&fork_once, watch_forks);

    exporter *exp = NULL;
    recorder *rec = calloc(1, sizeof *rec);
    int error = rec == NULL ? ENOMEM : 0;
    if (error == 0 && (config->upload_interval_ns > 0 || config->export.output_file != NULL)) {
        error = exporter_start(&config->export, &exp);
    }
    if (error != 0) {
        safe_reader_close(reader);
        free(rec);
        return error;
    }
    if (exp != NULL) {
        /* Exit handlers run in reverse, and this one must precede those that libcurl's first use
         * has just registered. Having it twice does no harm. */
        pthread_once(exporter_config_uploads(&config->export) ? &upload_once : &exit_once,
                     watch_exit);
    }
    rec->timeout_ns = config->export.timeout_ns;
    rec->process = forks;
    rec->exporter = exp;
    rec->sampling.shares_descriptors = reader->mem_fd >= 0;
    sampler *s = sampler_new(&config->sampling, reader);
    sampling_thread_init(&rec->sampling, s, exp, config->pace, config->upload_interval_ns);
    *out = rec;
    return 0;
}

static bool is_exporting(const recorder *rec)
{
    return rec->exporter != NULL && !rec->is_ending_exporter;
}

/* With `lifecycle`. */
static int resume(recorder *rec)
{
    int error = is_exporting(rec) ? exporter_resume(rec->exporter) : 0;
    return error != 0 ? error : sampling_thread_resume(&rec->sampling);
}

static bool replace_running(recorder *from, recorder *to)
{
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        if (running[i] == from) {
            running[i] = to;
            return true;
        }
    }
    return false;
}

int recorder_start(recorder *rec)
{
    int error = ENOMEM;
    sigset_t mask = lock_lifecycle();
    running_in = getpid();
    if (thread_native_id() == running_in || has_main_thread_ended) {
        take_for_main_thread();
    }
    if (rec->sampling.sampler != NULL) {
        error = replace_running(NULL, rec) ? sampling_thread_resume(&rec->sampling) : EUSERS;
    }
    unlock_lifecycle(&mask);
    if (error != 0) {
        recorder_stop(rec, false);
    }
    return error;
}

void recorder_flush(recorder *rec)
{
    if (is_inherited(rec) || rec->exporter == NULL) {
        return;
    }
    int64_t deadline_ns = clock_monotonic_ns() + rec->timeout_ns;
    sigset_t mask = lock_lifecycle();
    int error = resume(rec); /* the caller may be a fork hook */
    unlock_lifecycle(&mask);
    if (error == 0) {
        flush_until(rec, deadline_ns);
    }
}

static window *finish_stop(recorder *rec, bool flush, int64_t deadline_ns)
{
    window *last = NULL;
    int64_t least_ns = clock_monotonic_ns() + LEAST_SAMPLER_WAIT_NS;
    rec->is_stuck = !sampling_thread_join(
        &rec->sampling, flush && deadline_ns > least_ns ? deadline_ns : least_ns, &last);
    log_write_postponed();
    if (rec->exporter != NULL && flush) {
        exporter_drain(rec->exporter, deadline_ns);
    }
    sigset_t mask = lock_lifecycle();
    rec->is_ending_exporter = true;
    pthread_mutex_unlock(&lifecycle);
    if (rec->exporter != NULL) {
        exporter_stop(rec->exporter, deadline_ns);
    }
    pthread_mutex_lock(&lifecycle);
    replace_running(rec, NULL);
    rec->is_stopped = true;
    wakeup_notify(&rec->stopped);
    unlock_lifecycle(&mask);
    return last;
}

static void wait_until_stopped(recorder *rec, int64_t deadline_ns)
{
    for (;;) {
        uint32_t rings = wakeup_count(&rec->stopped);
        if (rec->is_stopped || clock_monotonic_ns() >= deadline_ns) {
            return;
        }
        wakeup_wait(&rec->stopped, rings, deadline_ns);
    }
}

window *recorder_stop(recorder *rec, bool flush)
{
    if (is_inherited(rec)) {
        return NULL;
    }
    int64_t deadline_ns = clock_monotonic_ns() + rec->timeout_ns;
    sigset_t mask = lock_lifecycle();
    bool is_first = rec->stop_deadline_ns == 0;
    if (is_first) {
        if (flush) {
            resume(rec); /* a fork may be under way */
        }
        rec->stop_deadline_ns = deadline_ns;
        sampling_thread_dismiss(&rec->sampling, flush);
    }
    unlock_lifecycle(&mask);
    if (is_first) {
        return finish_stop(rec, flush, deadline_ns);
    }
    wait_until_stopped(rec, rec->stop_deadline_ns);
    return NULL;
}

void recorder_read_stats(recorder *rec, recorder_stats *out)
{
    *out = (recorder_stats){0};
    if (is_inherited(rec)) {
        return;
    }
    sampling_thread_read_stats(&rec->sampling, &out->counts, &out->sampler_cpu_ns, &out->rate);
    if (rec->exporter != NULL) {
        sigset_t mask = signals_block();
        exporter_stats_read(rec->exporter, &out->uploads);
        signals_restore(&mask);
    }
}

void recorder_free(recorder *rec)
{
    if (is_inherited(rec) || !rec->is_stopped || rec->is_stuck || visitors > 0) {
        return;
    }
    if (rec->exporter != NULL) {
        exporter_free(rec->exporter);
    }
    free(rec);
}

void recorders_pause(void)
{
    sigset_t mask = lock_lifecycle();
    is_paused = true;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = running[i];
        if (rec != NULL) {
            sampling_thread_pause(&rec->sampling);
        }
        if (rec != NULL && is_exporting(rec)) {
            exporter_pause(rec->exporter);
        }
    }
    unlock_lifecycle(&mask);
}

static bool take_postponed_signal(void)
{
    int timer = atomic_exchange(&postponed_timer, -1);
    if (timer >= 0) {
        signal_cancel(timer);
    }
    return timer >= 0;
}

/* The fork may hang, in a hook or waiting for the GIL, so a timer brings the signal back too. */
static bool postpone_signal(int number, int64_t patience_ns)
{
    int timer = patience_ns > 0 ? signal_later(number, patience_ns) : -1;
    if (timer < 0) {
        return false;
    }
    postponed_signal = number;
    int none = -1;
    if (!atomic_compare_exchange_strong(&postponed_timer, &none, timer)) {
        signal_cancel(timer);
        return true; /* it merges with one that another thread has just postponed */
    }
    return is_paused || !take_postponed_signal();
}

static int64_t longest_timeout_ns(void)
{
    int64_t longest_ns = 0;
    visitors++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        const recorder *rec = running[i];
        if (rec != NULL && rec->exporter != NULL && rec->timeout_ns > longest_ns) {
            longest_ns = rec->timeout_ns;
        }
    }
    visitors--;
    return longest_ns;
}

void recorders_resume(void)
{
    static log_limiter limiter;
    sigset_t mask = lock_lifecycle();
    /* Even while another thread is forking. Forks that overlap might never let up, and a process
     * with two threads has no warning to be spared. */
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        if (running[i] != NULL && resume(running[i]) != 0) {
            log_message(LOG_WARNING, &limiter,
                        "profiling is paused: its thread could not be restarted after a fork");
        }
    }
    is_paused = false;
    bool is_signal_owed = take_postponed_signal();
    unlock_lifecycle(&mask);
    if (is_signal_owed) {
        kill(getpid(), postponed_signal);
    }
}

bool recorders_flush_in_handler(int number)
{
    if (running_in != getpid()) {
        return true;
    }
    if (is_paused && !take_postponed_signal() && postpone_signal(number, longest_timeout_ns())) {
        return false;
    }
    if (is_paused) {
        return true; /* there is no thread to flush, and the signal can wait no longer */
    }
    int64_t start_ns = clock_monotonic_ns();
    visitors++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = running[i];
        if (rec != NULL && rec->exporter != NULL) {
            int64_t stop_deadline_ns = rec->stop_deadline_ns;
            flush_until(rec, stop_deadline_ns != 0 ? stop_deadline_ns : start_ns + rec->timeout_ns);
        }
    }
    visitors--;
    return true;
}
