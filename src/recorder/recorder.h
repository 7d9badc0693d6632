/* recorder.h: one sampler on its own thread, and the exporter that takes its windows.
 *
 * Ownership: the caller owns the recorder, and frees it once no call on it is in progress.
 * Threads:   any thread may call, several at once. _new() reads the environment, which only the GIL
 *            keeps still. The other calls may wait, so they are made without it.
 * Fork:      see below. In a child every recorder counts as stopped, and its memory is left behind.
 * Exit:      C's exit() stops and flushes every recorder that has an exporter. The end of the main
 *            thread stops them all.
 * Limits:    32 run at once. _flush() and _stop() wait at most the upload timeout, and never for
 *            one another's. A sampler that is stuck holds up _stop() for at least two seconds.
 */
#pragma once

#include "export/exporter.h"
#include "recorder/pacer.h"
#include "sampler/sampler.h"

typedef struct recorder recorder;

typedef struct {
    sampler_config sampling;
    pace pace;
    int64_t upload_interval_ns; /* 0 for a single window: _stop()'s, or the output_file's */
    exporter_config export;
} recorder_config;

typedef struct {
    sampler_counts counts;
    int64_t sampler_cpu_ns;
    double rate;
    exporter_stats uploads;
} recorder_stats;

/* Takes over the open reader, also on failure. Both return 0 or an errno value, and a recorder
 * that fails to start is stopped. */
int recorder_new(const recorder_config *config, safe_reader *reader, recorder **out);
int recorder_start(recorder *rec);

void recorder_flush(recorder *rec);

/* With `flush` and no exporter, the first call returns the window, which the caller then owns. */
window *recorder_stop(recorder *rec, bool flush);

void recorder_read_stats(recorder *rec, recorder_stats *out);
void recorder_free(recorder *rec); /* one that was never stopped is left running */

/* Around a fork, in the parent. Our threads end for its length, so that the child inherits no lock
 * that they hold and CPython has no second thread to warn about. A fork without these is safe too.
 */
void recorders_pause(void);
void recorders_resume(void);

/* Flushes every recorder, within one upload timeout. Async-signal-safe. False while they are paused
 * for a fork: the process is then sent the signal `number` again once they have resumed. If that
 * takes an upload timeout, or a second signal comes, the answer is true with nothing flushed. */
bool recorders_flush_in_handler(int number);
