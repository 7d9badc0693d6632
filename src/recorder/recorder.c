#include "recorder/recorder.h"

#include "base/log.h"
#include "base/private_heap.h"
#include "os/clock.h"
#include "os/self.h"
#include "os/signals.h"
#include "recorder/sampling_thread.h"

#include <errno.h>

enum {
    MAX_RECORDERS = 32
};

/* A stop must outlast a tick and the closing of a window, however short the upload timeout. */
#define LEAST_SAMPLER_WAIT_NS (2 * NS_PER_S)

struct recorder {
    sampling_thread sampling;
    exporter *exporter; /* or NULL */
    int64_t timeout_ns;
    unsigned made_at_fork; /* the value of `forks` then */

    /* Written with `lifecycle` held, so that a fork does not pause a thread that is stopping. */
    _Atomic int64_t stop_deadline_ns; /* 0 until a stop begins */
    bool is_ending_exporter;

    bool is_stuck; /* its thread outlived the stop, so it is never freed */
    _Atomic bool is_stopped;
    wakeup stopped;
};

/* Held to start or end any of our threads, and never while waiting for the network. */
static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(recorder *) running[MAX_RECORDERS];
static _Atomic unsigned unlocked_readers; /* of `running`; while there are any, nothing is freed */
static _Atomic bool is_paused;
static unsigned forks;             /* written only by a new child */
static _Atomic int32_t running_in; /* a process id; a raw clone() runs no fork handler */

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
    return rec->made_at_fork != forks;
}

static void flush_until(recorder *rec, int64_t deadline_ns)
{
    sampling_thread_flush(&rec->sampling, deadline_ns);
    exporter_drain(rec->exporter, deadline_ns);
}

int recorder_new(const recorder_config *config, safe_reader *reader, recorder **out)
{
    exporter *exp = NULL;
    recorder *rec = private_calloc(1, sizeof *rec);
    int error = rec == NULL ? ENOMEM : 0;
    if (error == 0 && recorder_config_exports(config)) {
        error = exporter_start(&config->export, &exp);
    }
    if (error != 0) {
        safe_reader_close(reader);
        private_free(rec);
        return error;
    }
    rec->timeout_ns = config->export.timeout_ns;
    rec->made_at_fork = forks;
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

/* With `lifecycle` held. */
static int resume(recorder *rec)
{
    int error = is_exporting(rec) ? exporter_resume(rec->exporter) : 0;
    return error != 0 ? error : pausable_thread_resume(&rec->sampling.thread);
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
    running_in = process_id();
    if (rec->sampling.sampler != NULL) {
        error = replace_running(NULL, rec) ? pausable_thread_resume(&rec->sampling.thread) : EUSERS;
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
        sampling_thread_stop(&rec->sampling, flush);
    }
    unlock_lifecycle(&mask);
    if (is_first) {
        return finish_stop(rec, flush, deadline_ns);
    }
    WAKEUP_WAIT_UNTIL(&rec->stopped, rec->is_stopped, rec->stop_deadline_ns);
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
    if (is_inherited(rec) || !rec->is_stopped || rec->is_stuck || unlocked_readers > 0) {
        return;
    }
    if (rec->exporter != NULL) {
        exporter_free(rec->exporter);
    }
    private_free(rec);
}

void recorders_pause(void)
{
    sigset_t mask = lock_lifecycle();
    is_paused = true;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = running[i];
        if (rec != NULL) {
            pausable_thread_pause(&rec->sampling.thread);
        }
        if (rec != NULL && is_exporting(rec)) {
            exporter_pause(rec->exporter);
        }
    }
    unlock_lifecycle(&mask);
}

void recorders_resume(void)
{
    static log_limiter limiter;
    sigset_t mask = lock_lifecycle();
    /* Resume even if another thread is still forking. Overlapping forks might never let up, and
     * CPython warns about a process with two threads anyway. */
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        if (running[i] != NULL && resume(running[i]) != 0) {
            log_message(LOG_WARNING, &limiter,
                        "profiling is paused: its thread could not be restarted after a fork");
        }
    }
    is_paused = false;
    unlock_lifecycle(&mask);
}

bool recorders_are_paused(void)
{
    return is_paused;
}

void recorders_abandon(void)
{
    forks++;
    is_paused = false;
    unlocked_readers = 0;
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
}

/* The caller counts itself among the unlocked_readers. */
static recorder *exporting_recorder(size_t slot)
{
    recorder *rec = running[slot];
    return rec != NULL && rec->exporter != NULL && running_in == process_id() ? rec : NULL;
}

void recorders_stop(void)
{
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = running[i];
        if (rec != NULL) {
            window_free(recorder_stop(rec, true));
        }
    }
    unlocked_readers--;
}

void recorders_stop_at_exit(void)
{
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = exporting_recorder(i);
        /* A stop in progress may be this thread's own, interrupted by a signal handler that exits.
         * So wait for its last window to be sent, and not for the stop to finish. */
        if (rec != NULL && rec->stop_deadline_ns != 0) {
            flush_until(rec, rec->stop_deadline_ns);
        } else if (rec != NULL) {
            recorder_stop(rec, true);
        }
    }
    unlocked_readers--;
}

void recorders_flush(void)
{
    int64_t start_ns = clock_monotonic_ns();
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = exporting_recorder(i);
        if (rec != NULL) {
            int64_t stop_deadline_ns = rec->stop_deadline_ns;
            flush_until(rec, stop_deadline_ns != 0 ? stop_deadline_ns : start_ns + rec->timeout_ns);
        }
    }
    unlocked_readers--;
}

int64_t recorders_longest_timeout_ns(void)
{
    int64_t longest_ns = 0;
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        const recorder *rec = exporting_recorder(i);
        if (rec != NULL && rec->timeout_ns > longest_ns) {
            longest_ns = rec->timeout_ns;
        }
    }
    unlocked_readers--;
    return longest_ns;
}
