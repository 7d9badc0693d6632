/* recorder.h: one sampler on its own thread, and the exporter that takes its windows.
 *
 * Ownership: the caller owns the recorder, and frees it once no call on it is in progress.
 * Threads:   any thread may call, several at once. _new() needs the GIL, because it reads the
 *            environment, unless its sampler is_on_request and it has no exporter. The other
 *            calls may wait, so they are made without the GIL.
 * Fork:      see process.h. In a child every recorder counts as stopped, and is never freed.
 * Limits:    32 run at once. _flush() waits for at most the upload timeout, and _stop() the ending
 *            timeout, except that a stuck sampler delays _stop() by at least two seconds. Ctrl-C
 *            leaves either wait a quarter of a second.
 */
#pragma once

#include "export/exporter.h"
#include "recorder/flush.h"
#include "recorder/pacer.h"
#include "recorder/sampling_thread.h"
#include "sampler/sampler.h"

enum {
    MAX_RECORDERS = 32
};

typedef struct recorder recorder;

typedef struct {
    sampler_config sampling;
    pace pace;
    int64_t upload_interval_ns; /* 0 for a single window: _stop()'s, or the output_file's */
    int64_t ending_timeout_ns;  /* for the last window */
    exporter_config export;
} recorder_config;

static inline bool recorder_config_exports(const recorder_config *config)
{
    return config->upload_interval_ns > 0 || config->export.output_file != NULL;
}

typedef struct {
    sampler_counts counts;
    int64_t sampler_cpu_ns;
    double rate;
    delivery_stats uploads;
} recorder_stats;

/* Takes over the open reader, also on failure. Both return 0 or an errno value, and a recorder
 * that fails to start is stopped. */
int recorder_new(const recorder_config *config, safe_reader *reader, recorder **out);
int recorder_start(recorder *rec);

void recorder_flush(recorder *rec);

/* With `flush` and no exporter, the first call returns the window, which the caller then owns. */
window *recorder_stop(recorder *rec, bool flush);

/* As sampling_thread_take_window(). The caller finishes merging it; see window_merge.h. */
window *recorder_take_window(recorder *rec, window_kind kind, int64_t deadline_ns);

void recorder_read_stats(recorder *rec, recorder_stats *out);
void recorder_free(recorder *rec); /* one that was never stopped is left running */

/* From the recorder that has run for longest. NULL if there is none, or if it has not answered by
 * the monotonic deadline. One thread at a time may call, and owns the result. */
census *recorders_take_census(int64_t deadline_ns);

/* The rest act on every running recorder, in the order that process.h gives. */

void recorders_pause(void);
void recorders_resume(void);
void recorders_stop(void);
void recorders_stop_at_exit(void); /* only those that have an exporter */
void recorders_flush_for_ending(void);

/* A flush that a signal handler can leave and come back to. It starts as all zeros. */
typedef struct {
    int64_t made_at_ns[MAX_RECORDERS]; /* of the recorder that each progress is for */
    flush_progress of[MAX_RECORDERS];
} ending_flush;

/* These are async-signal-safe. */
void recorders_abandon(void); /* in a forked child */
bool recorders_are_paused(void);
bool recorders_have_something_to_send(void);
void recorders_close_windows(void);                                   /* does not wait */
bool recorders_continue_flush(ending_flush *flush, int64_t until_ns); /* true once it is over */
bool recorders_are_encoding(ending_flush *flush);
void recorders_hurry(void); /* see exporter_hurry() */
