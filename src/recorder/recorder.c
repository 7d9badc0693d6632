#include "recorder/recorder.h"

#include "base/log.h"
#include "base/private_heap.h"
#include "os/clock.h"
#include "os/self.h"
#include "os/sigint.h"
#include "os/signals.h"
#include "os/thread_locals.h"
#include "profile/window_merge.h"

#include <errno.h>

/* A stop must outlast a tick and the closing of a window, however short the upload timeout. */
#define LEAST_SAMPLER_WAIT_NS (2 * NS_PER_S)

/* Most forks end in exec or _exit within both of these, and have nothing to tell. */
#define NEWBORN_AGE_NS (30 * NS_PER_MS)
#define NEWBORN_CPU_NS (2 * NS_PER_MS)

struct recorder {
    sampling_thread sampling;
    exporter *exporter;         /* or NULL */
    pausable_thread log_writer; /* has no `work` if it is not needed */
    int64_t timeout_ns;
    int64_t ending_timeout_ns;
    int64_t made_at_ns; /* which also tells it from an earlier recorder at its address */
    int64_t made_at_cpu_ns;
    unsigned made_at_fork; /* the value of `forks` then */

    /* Written with `lifecycle` held, so that a fork does not pause a thread that is stopping. */
    _Atomic int64_t stop_deadline_ns; /* 0 until a stop begins */
    bool is_ending_exporter;

    _Atomic bool lacks_threads; /* they could not be restarted, so a flush would wait in vain */
    bool is_stuck;              /* its thread outlived the stop, so it is never freed */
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

static int64_t application_cpu_ns(void)
{
    return clock_process_cpu_ns() - profiler_threads_cpu_ns();
}

/* Only the main thread's wait is in the way of a KeyboardInterrupt. */
static bool watch_for_ctrl_c(void)
{
    return thread_is_main(thread_native_id()) && sigint_watch_begin(SIGINT_PASS_ON);
}

static bool continue_flush(recorder *rec, flush_progress *flush, int64_t until_ns)
{
    return rec->lacks_threads || flush_continue(&rec->sampling, flush, until_ns);
}

static void flush_until(recorder *rec, int64_t deadline_ns)
{
    flush_progress flush = flush_begin(&rec->sampling, deadline_ns);
    while (!continue_flush(rec, &flush, next_ctrl_c_check_ns(deadline_ns))) {
    }
}

static int64_t write_log(void *owner)
{
    (void)owner;
    log_write_postponed();
    return INT64_MAX;
}

/* The sampler has no stderr, so the export thread writes its messages. Without one they could wait
 * for the stop, but a deadlocked program never gets that far. */
static void add_log_writer(recorder *rec)
{
    static const pausable_work writing = {.thread_name = "ddprof-log", .step = write_log};
    rec->log_writer.work = &writing;
    rec->sampling.thread.follower = &rec->log_writer;
}

static int resume_sampling(recorder *rec)
{
    int error = rec->log_writer.work != NULL ? pausable_thread_resume(&rec->log_writer) : 0;
    return error != 0 ? error : pausable_thread_resume(&rec->sampling.thread);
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
    rec->ending_timeout_ns = config->ending_timeout_ns;
    rec->made_at_ns = clock_monotonic_ns();
    rec->made_at_cpu_ns = application_cpu_ns();
    rec->made_at_fork = forks;
    rec->exporter = exp;
    rec->sampling.shares_descriptors = reader->mem_fd >= 0;
    sampler *s = sampler_new(&config->sampling, reader);
    sampling_thread_init(&rec->sampling, s, exp, config->pace, config->upload_interval_ns,
                         forks > 0);
    if (exp == NULL && config->sampling.locks && !config->sampling.is_on_request) {
        add_log_writer(rec);
    }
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
    error = error != 0 ? error : resume_sampling(rec);
    rec->lacks_threads = error != 0;
    return error;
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
        error = replace_running(NULL, rec) ? resume_sampling(rec) : EUSERS;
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
        bool is_watching = watch_for_ctrl_c();
        flush_until(rec, deadline_ns);
        sigint_watch_end(is_watching);
    }
}

static window *finish_stop(recorder *rec, bool flush, int64_t deadline_ns)
{
    window *last = NULL;
    int64_t least_ns = clock_monotonic_ns() + LEAST_SAMPLER_WAIT_NS;
    rec->is_stuck = !sampling_thread_join(
        &rec->sampling, flush && deadline_ns > least_ns ? deadline_ns : least_ns, &last);
    if (rec->log_writer.work != NULL) {
        rec->is_stuck |= !pausable_thread_join(&rec->log_writer, least_ns);
    }
    if (!thread_is_ours()) { /* which may have no stderr */
        log_write_postponed();
    }
    if (rec->exporter != NULL && flush) {
        flush_until(rec, deadline_ns);
    } else if (rec->exporter != NULL) {
        exporter_discard_checkpoint(rec->exporter);
    }
    sigset_t mask = lock_lifecycle();
    rec->is_ending_exporter = true;
    pthread_mutex_unlock(&lifecycle);
    if (rec->exporter != NULL) {
        exporter_stop(rec->exporter, deadline_after_ctrl_c(deadline_ns));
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
    int64_t deadline_ns = clock_monotonic_ns() + rec->ending_timeout_ns;
    sigset_t mask = lock_lifecycle();
    bool is_first = rec->stop_deadline_ns == 0;
    if (is_first) {
        if (flush) {
            resume(rec); /* a fork may be under way */
        }
        rec->stop_deadline_ns = deadline_ns;
        sampling_thread_stop(&rec->sampling, flush);
        if (rec->log_writer.work != NULL) {
            pausable_thread_stop(&rec->log_writer);
        }
    }
    unlock_lifecycle(&mask);
    bool is_watching = rec->exporter != NULL && !rec->is_stopped && watch_for_ctrl_c();
    window *last = is_first ? finish_stop(rec, flush, deadline_ns) : NULL;
    while (!rec->is_stopped &&
           clock_monotonic_ns() < deadline_after_ctrl_c(rec->stop_deadline_ns)) {
        int64_t until_ns = next_ctrl_c_check_ns(rec->stop_deadline_ns);
        WAKEUP_WAIT_UNTIL(&rec->stopped, rec->is_stopped, until_ns);
    }
    sigint_watch_end(is_watching);
    while (last != NULL && window_merge_step(last)) {
    }
    return last;
}

window *recorder_take_window(recorder *rec, window_kind kind, int64_t deadline_ns)
{
    return sampling_thread_take_window(&rec->sampling, kind, deadline_ns);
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
        out->counts.overflowed += exporter_lost_in_merging(rec->exporter);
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
    sampling_thread_free_answers(&rec->sampling);
    private_free(rec);
}

census *recorders_take_census(int64_t deadline_ns)
{
    recorder *oldest = NULL;
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = running[i];
        if (rec != NULL && rec->stop_deadline_ns == 0 && !rec->lacks_threads &&
            (oldest == NULL || rec->made_at_ns < oldest->made_at_ns)) {
            oldest = rec;
        }
    }
    census *known =
        oldest != NULL ? sampling_thread_take_census(&oldest->sampling, deadline_ns) : NULL;
    unlocked_readers--;
    return known;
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
        if (rec != NULL && rec->log_writer.work != NULL) {
            pausable_thread_pause(&rec->log_writer);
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
                        "profiling is paused: its thread could not be restarted");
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

static bool is_of_newborn_child(const recorder *rec)
{
    return forks > 0 && rec->sampling.upload_interval_ns > 0 && /* under `run` it gets its file */
           clock_monotonic_ns() - rec->made_at_ns < NEWBORN_AGE_NS &&
           application_cpu_ns() - rec->made_at_cpu_ns < NEWBORN_CPU_NS;
}

bool recorders_have_something_to_send(void)
{
    bool has_something = false;
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        const recorder *rec = exporting_recorder(i);
        has_something |= rec != NULL && !is_of_newborn_child(rec);
    }
    unlocked_readers--;
    return has_something;
}

void recorders_close_windows(void)
{
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = exporting_recorder(i);
        if (rec != NULL) {
            sampling_thread_flush(&rec->sampling);
        }
    }
    unlocked_readers--;
}

/* Begins the recorder's part of the flush if it has none yet. NULL for a slot with no recorder. */
static recorder *flushing_recorder(ending_flush *flush, size_t slot)
{
    recorder *rec = exporting_recorder(slot);
    if (rec != NULL && flush->made_at_ns[slot] != rec->made_at_ns) {
        flush->made_at_ns[slot] = rec->made_at_ns;
        int64_t stop_deadline_ns = rec->stop_deadline_ns;
        flush->of[slot] = flush_begin(
            &rec->sampling, stop_deadline_ns != 0 ? stop_deadline_ns
                                                  : clock_monotonic_ns() + rec->ending_timeout_ns);
    }
    return rec;
}

bool recorders_continue_flush(ending_flush *flush, int64_t until_ns)
{
    bool is_over = true;
    bool is_drained = true;
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = flushing_recorder(flush, i);
        if (rec != NULL) {
            is_over &= continue_flush(rec, &flush->of[i], until_ns);
            is_drained &= flush->of[i].is_drained;
        }
    }
    unlocked_readers--;
    if (is_over && !is_drained) {
        log_warn_in_handler(LOG_PREFIX
                            "the last profile was not delivered before the process ended\n");
    }
    return is_over;
}

void recorders_hurry(void)
{
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = exporting_recorder(i);
        if (rec != NULL) {
            exporter_hurry(rec->exporter);
        }
    }
    unlocked_readers--;
}

bool recorders_are_encoding(ending_flush *flush)
{
    bool is_encoding = false;
    unlocked_readers++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        const recorder *rec = flushing_recorder(flush, i);
        is_encoding |=
            rec != NULL && (flush->of[i].drain_ticket == 0 || exporter_is_encoding(rec->exporter));
    }
    unlocked_readers--;
    return is_encoding;
}

void recorders_flush_for_ending(void)
{
    ending_flush flush = {0};
    do {
        if (is_paused) { /* by another thread's fork, which may be waiting for our GIL */
            recorders_resume();
        }
    } while (!recorders_continue_flush(&flush, next_ctrl_c_check_ns(INT64_MAX)));
}
