#include "recorder/recorder.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "recorder/sampling_thread.h"
#include "sampler/origin_map.h"

#include <errno.h>
#include <stdlib.h>

enum {
    MAX_RECORDERS = 32
};

/* A stop must outlast a tick and the closing of a window, however short the upload timeout. */
#define LEAST_SAMPLER_WAIT_NS (2 * NS_PER_S)

struct recorder {
    sampling_thread sampling;
    int64_t timeout_ns;
    unsigned process; /* the value of `forks` that it was made under */

    pthread_mutex_t turn; /* makes flushes and stops take turns; held while they wait */
    bool is_stopped;
    bool is_stuck; /* its thread outlived the stop, so it is never freed */

    pthread_mutex_t exporter_lock; /* lets stats be read while the exporter is taken away */
    _Atomic(exporter *) exporter;
    exporter_stats final_uploads;
};

/* Held to start or end any of our threads, and never while waiting for the network. */
static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(recorder *) running[MAX_RECORDERS];
static unsigned forks_in_progress;
static unsigned forks; /* written only by a new child */

static bool is_inherited(const recorder *rec)
{
    return rec->process != forks;
}

/* Also runs after a fork from C, with our threads caught anywhere: no locks, no allocator. */
static void abandon_all_in_child(void)
{
    forks++;
    forks_in_progress = 0;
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
    own_threads_forget();
    origin_map_forget();
}

static void install_process_hooks(void)
{
    pthread_atfork(NULL, NULL, abandon_all_in_child);
}

int recorder_new(const recorder_config *config, safe_reader *reader, recorder **out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_process_hooks);

    exporter *exp = NULL;
    recorder *rec = calloc(1, sizeof *rec);
    int error = rec == NULL ? ENOMEM : 0;
    if (error == 0 && config->upload_interval_ns > 0) {
        error = exporter_start(&config->export, &exp);
    }
    if (error != 0) {
        safe_reader_close(reader);
        free(rec);
        return error;
    }
    rec->timeout_ns = config->export.timeout_ns;
    rec->process = forks;
    rec->exporter = exp;
    pthread_mutex_init(&rec->turn, NULL);
    pthread_mutex_init(&rec->exporter_lock, NULL);
    sampler *s = sampler_new(&config->sampling, reader);
    sampling_thread_init(&rec->sampling, s, exp, config->rate, config->upload_interval_ns);
    *out = rec;
    return 0;
}

/* With `lifecycle`. */
static int resume(recorder *rec)
{
    int error = rec->exporter != NULL ? exporter_resume(rec->exporter) : 0;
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
    pthread_mutex_lock(&lifecycle);
    if (rec->sampling.sampler != NULL) {
        error = replace_running(NULL, rec) ? sampling_thread_resume(&rec->sampling) : EUSERS;
    }
    pthread_mutex_unlock(&lifecycle);
    if (error != 0) {
        recorder_stop(rec, false);
    }
    return error;
}

void recorder_flush(recorder *rec)
{
    if (is_inherited(rec)) {
        return;
    }
    int64_t deadline_ns = clock_monotonic_ns() + rec->timeout_ns;
    pthread_mutex_lock(&rec->turn);
    if (!rec->is_stopped && rec->exporter != NULL) {
        sampling_thread_flush(&rec->sampling, deadline_ns);
        exporter_drain(rec->exporter, deadline_ns);
    }
    pthread_mutex_unlock(&rec->turn);
}

static void stop_exporter(recorder *rec, int64_t deadline_ns)
{
    pthread_mutex_lock(&rec->exporter_lock);
    exporter *exp = atomic_exchange(&rec->exporter, NULL);
    if (rec->is_stuck) { /* the sampler may yet wake up and submit to it */
        exporter_stats_read(exp, &rec->final_uploads);
        exporter_pause(exp);
    } else {
        exporter_stop(exp, deadline_ns, &rec->final_uploads);
    }
    pthread_mutex_unlock(&rec->exporter_lock);
}

static window *stop(recorder *rec, bool flush, int64_t deadline_ns)
{
    window *last = NULL;
    int64_t sampler_deadline_ns = clock_monotonic_ns() + LEAST_SAMPLER_WAIT_NS;
    pthread_mutex_lock(&lifecycle);
    if (flush) {
        resume(rec); /* a fork may be under way */
    }
    rec->is_stuck = !sampling_thread_stop(
        &rec->sampling, flush,
        deadline_ns > sampler_deadline_ns ? deadline_ns : sampler_deadline_ns, &last);
    pthread_mutex_unlock(&lifecycle);

    if (rec->exporter != NULL && flush) {
        if (last != NULL) {
            exporter_submit(rec->exporter, last);
            last = NULL;
        }
        exporter_drain(rec->exporter, deadline_ns);
    }
    pthread_mutex_lock(&lifecycle);
    replace_running(rec, NULL);
    if (rec->exporter != NULL) {
        stop_exporter(rec, deadline_ns);
    }
    pthread_mutex_unlock(&lifecycle);
    return last;
}

window *recorder_stop(recorder *rec, bool flush)
{
    if (is_inherited(rec)) {
        return NULL;
    }
    int64_t deadline_ns = clock_monotonic_ns() + rec->timeout_ns;
    pthread_mutex_lock(&rec->turn);
    window *last = rec->is_stopped ? NULL : stop(rec, flush, deadline_ns);
    rec->is_stopped = true;
    pthread_mutex_unlock(&rec->turn);
    return last;
}

void recorder_read_stats(recorder *rec, recorder_stats *out)
{
    *out = (recorder_stats){0};
    if (is_inherited(rec)) {
        return;
    }
    sampling_thread_read_stats(&rec->sampling, &out->counts, &out->sampler_cpu_ns, &out->rate);
    pthread_mutex_lock(&rec->exporter_lock);
    out->uploads = rec->final_uploads;
    if (rec->exporter != NULL) {
        exporter_stats_read(rec->exporter, &out->uploads);
    }
    pthread_mutex_unlock(&rec->exporter_lock);
}

void recorder_free(recorder *rec)
{
    if (!is_inherited(rec) && rec->is_stopped && !rec->is_stuck) {
        free(rec);
    }
}

void recorders_pause(void)
{
    pthread_mutex_lock(&lifecycle);
    forks_in_progress++;
    for (size_t i = 0; i < MAX_RECORDERS; i++) {
        recorder *rec = running[i];
        if (rec != NULL) {
            sampling_thread_pause(&rec->sampling);
        }
        if (rec != NULL && rec->exporter != NULL) {
            exporter_pause(rec->exporter);
        }
    }
    pthread_mutex_unlock(&lifecycle);
}

void recorders_resume(void)
{
    static log_limiter limiter;
    pthread_mutex_lock(&lifecycle);
    forks_in_progress -= forks_in_progress > 0;
    for (size_t i = 0; forks_in_progress == 0 && i < MAX_RECORDERS; i++) {
        if (running[i] != NULL && resume(running[i]) != 0) {
            log_message(LOG_WARNING, &limiter,
                        "profiling is paused: its thread could not be restarted after a fork");
        }
    }
    pthread_mutex_unlock(&lifecycle);
}
