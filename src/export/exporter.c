/* A window waits in the queue, is encoded once for each destination, and the result moves to that
 * destination's retry queue. */
#include "export/exporter.h"

#include "base/pausable_thread.h"
#include "base/private_heap.h"
#include "export/retry_queue.h"
#include "os/clock.h"
#include "profile/window_merge.h"
#include "profile/window_read.h"

#include <errno.h>

enum {
    MAX_DESTINATIONS = 4,
    MAX_QUEUED_WINDOWS = 8,
    MAX_QUEUED_BYTES = 96 << 20,
};

#define DEFAULT_FIRST_RETRY_NS (500 * NS_PER_MS)
#define QUERY_POLL_NS (2 * NS_PER_MS)
#define STOP_GRACE_NS (200 * NS_PER_MS)

typedef struct {
    window *win;
    uint64_t drains_seen; /* see retry_queue.h */
    bool is_checkpoint;
} queued_window;

struct exporter {
    size_t destinations;
    pausable_thread
        *file_thread; /* of the first destination, if that is the file; until the stop */
    pausable_thread thread;
    wakeup progress;        /* wakes the threads that wait in a drain */
    bool replaces_one_file; /* so a checkpoint is a profile like any other */

    /* Used only by the export thread. */
    retry_queue queues[MAX_DESTINATIONS];
    queued_window encoding;
    size_t encoding_for; /* an index into queues */
    bool has_discarded_work;

    /* Shared. The lock is never held across encoding, freeing or a system call. */
    pthread_mutex_t lock;
    bool has_files_to_write;
    bool is_closed;                            /* to new windows */
    queued_window windows[MAX_QUEUED_WINDOWS]; /* oldest first */
    size_t window_count;
    uint64_t submitted;
    uint64_t evicted; /* from `windows`, to make room */
    delivery_stats published;
    log_limiter limiter;

    /* Shared without the lock, so that a signal handler can drain. */
    _Atomic uint64_t drains;
    _Atomic uint64_t drains_done; /* how many of the drains are complete */
    _Atomic unsigned unencoded;   /* windows */
    _Atomic uint64_t lost_in_merging;
    _Atomic bool discards_checkpoint;
    _Atomic bool is_stopped;
    _Atomic int64_t hurried_until_ns;
};

static queued_window take_oldest(exporter *exp)
{
    queued_window oldest = exp->windows[0];
    exp->window_count--;
    memmove(exp->windows, exp->windows + 1, exp->window_count * sizeof oldest);
    return oldest;
}

/* False once the window is whole. */
static bool merge_step(exporter *exp)
{
    window *win = exp->encoding.win;
    uint64_t lost_before = window_lost_in_all(win);
    bool has_merged = window_merge_step(win);
    exp->lost_in_merging += exp->encoding.is_checkpoint ? 0 : window_lost_in_all(win) - lost_before;
    return has_merged;
}

/* Returns when the next step is due. */
static int64_t encode_step(exporter *exp, uint64_t evicted, bool is_hurried)
{
    retry_queue *queue = &exp->queues[exp->encoding_for];
    delivery_stats so_far = queue->stats;
    so_far.dropped += evicted;
    buffer body = {0};
    queue->to->is_hurried = is_hurried;
    int error = queue->to->kind->encode(queue->to, exp->encoding.win, &so_far, &body);
    if (error == EAGAIN || error == EINPROGRESS) {
        return error == EAGAIN ? 0 : clock_monotonic_ns() + QUERY_POLL_NS;
    }
    if (error == 0) {
        retry_queue_add(queue, &body, exp->encoding.drains_seen, exp->encoding.is_checkpoint);
    } else if (!exp->encoding.is_checkpoint) {
        retry_queue_add_failure(queue, error);
    }
    buffer_free(&body);
    if (++exp->encoding_for == exp->destinations || exp->encoding.is_checkpoint) {
        exp->unencoded--;
        window_free(exp->encoding.win);
        exp->encoding.win = NULL;
        exp->encoding_for = 0;
    }
    return 0;
}

/* Returns when the next step is due. */
static int64_t encode_and_send(exporter *exp)
{
    pthread_mutex_lock(&exp->lock);
    if (exp->encoding.win == NULL && exp->window_count > 0) {
        exp->encoding = take_oldest(exp);
    }
    uint64_t drains = exp->drains;
    uint64_t evicted = exp->evicted;
    bool is_hurried = exp->window_count > 0;
    pthread_mutex_unlock(&exp->lock);
    is_hurried |= clock_monotonic_ns() < exp->hurried_until_ns;

    int64_t due_ns = NEVER;
    if (exp->encoding.win != NULL) {
        due_ns = merge_step(exp) ? 0 : encode_step(exp, evicted, is_hurried);
    }
    for (size_t i = 0; i < exp->destinations; i++) {
        int64_t queue_due_ns = retry_queue_step(&exp->queues[i], drains);
        due_ns = queue_due_ns < due_ns ? queue_due_ns : due_ns;
    }
    return due_ns;
}

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* Updates the shared statistics. True if another drain is now complete. */
static bool publish(exporter *exp)
{
    pthread_mutex_lock(&exp->lock);
    uint64_t done = exp->window_count > 0 ? exp->windows[0].drains_seen : exp->drains;
    if (exp->encoding.win != NULL) {
        done = smaller(done, exp->encoding.drains_seen);
    }
    delivery_stats *total = &exp->published;
    total->ok = total->failed = total->dropped = 0;
    int64_t latest_error_ns = 0;
    for (size_t i = 0; i < exp->destinations; i++) {
        const retry_queue *queue = &exp->queues[i];
        done = smaller(done, retry_queue_drains_done(queue));
        total->ok += queue->stats.ok;
        total->failed += queue->stats.failed;
        total->dropped += queue->stats.dropped;
        if (queue->error_ns > latest_error_ns) {
            latest_error_ns = queue->error_ns;
            memcpy(total->last_error, queue->stats.last_error, sizeof total->last_error);
        }
    }
    exp->has_files_to_write =
        exp->window_count > 0 || exp->encoding.win != NULL || exp->queues[0].count > 0;
    bool advanced = done > exp->drains_done;
    exp->drains_done = done;
    pthread_mutex_unlock(&exp->lock);
    return advanced;
}

/* This waits for blocking calls, so the export thread normally runs it: a stop can time out. */
static void discard_work(exporter *exp)
{
    for (size_t i = 0; i < exp->destinations; i++) {
        exp->queues[i].to->discards_checkpoint = exp->discards_checkpoint;
        retry_queue_close(&exp->queues[i], exp->drains);
    }
    window_free(exp->encoding.win);
    for (size_t i = 0; i < exp->window_count; i++) {
        window_free(exp->windows[i].win);
    }
    publish(exp);
    exp->has_discarded_work = true;
}

static int64_t step(void *owner)
{
    exporter *exp = owner;
    int64_t due_ns = encode_and_send(exp);
    log_write_postponed();
    if (publish(exp)) {
        wakeup_notify(&exp->progress);
    }
    return due_ns;
}

static void end(void *owner, bool is_stop)
{
    exporter *exp = owner;
    if (is_stop) {
        discard_work(exp);
        return;
    }
    for (size_t i = 0; i < exp->destinations; i++) {
        destination_join_threads(exp->queues[i].to);
    }
}

static const pausable_work EXPORTING = {.thread_name = "ddprof-export", .step = step, .end = end};

/* After a failure, the destinations that were made before it still have to be closed. */
static int open_destinations(exporter *exp, const exporter_config *config)
{
    const destination_kind *kinds[MAX_DESTINATIONS] = {
        config->output_prefix != NULL || config->output_file != NULL ? &FILE_DESTINATION : NULL,
        config->datadog.route.url != NULL ? &DATADOG_DESTINATION : NULL,
        config->otlp.route.url != NULL ? &OTLP_DESTINATION : NULL,
        config->pyroscope.route.url != NULL ? &PYROSCOPE_DESTINATION : NULL,
    };
    int64_t retry_ns = config->first_retry_ns > 0 ? config->first_retry_ns : DEFAULT_FIRST_RETRY_NS;
    int error = 0;
    for (size_t i = 0; i < MAX_DESTINATIONS && error == 0; i++) {
        destination *to = NULL;
        error = kinds[i] != NULL ? destination_new(kinds[i], config, &to) : 0;
        if (to != NULL) {
            retry_queue_open(&exp->queues[exp->destinations++], to, retry_ns);
        }
    }
    return error;
}

void exporter_free(exporter *exp)
{
    if (!exp->thread.thread.started) {
        pthread_mutex_destroy(&exp->lock);
        private_free(exp);
    }
}

int exporter_start(const exporter_config *config, exporter **out)
{
    exporter *exp = private_calloc(1, sizeof *exp);
    if (exp == NULL) {
        return ENOMEM;
    }
    pthread_mutex_init(&exp->lock, NULL);
    exp->thread = (pausable_thread){.work = &EXPORTING, .owner = exp};
    int error = open_destinations(exp, config);
    if (error == 0) {
        exp->file_thread = exp->destinations > 0 ? exp->queues[0].to->thread : NULL;
        exp->thread.follower = exp->file_thread;
        exp->replaces_one_file = config->output_file != NULL;
        error = exporter_resume(exp);
    }
    if (error != 0) {
        discard_work(exp);
        exporter_free(exp);
        return error;
    }
    *out = exp;
    return 0;
}

static bool has_room(const exporter *exp, size_t bytes)
{
    for (size_t i = 0; i < exp->window_count; i++) {
        bytes += window_bytes(exp->windows[i].win);
    }
    return exp->window_count < MAX_QUEUED_WINDOWS && bytes <= MAX_QUEUED_BYTES;
}

static void submit(exporter *exp, window *win, bool is_checkpoint)
{
    queued_window dropped[MAX_QUEUED_WINDOWS];
    size_t drops = 0;
    pthread_mutex_lock(&exp->lock);
    /* A sampler that was stuck when it was stopped may submit after the exporter has closed. */
    if (exp->is_closed || exp->destinations == 0) {
        pthread_mutex_unlock(&exp->lock);
        window_free(win);
        return;
    }
    while (exp->window_count > 0 && !has_room(exp, window_bytes(win))) {
        dropped[drops] = take_oldest(exp);
        exp->evicted += !dropped[drops++].is_checkpoint;
        exp->unencoded--;
    }
    exp->windows[exp->window_count++] = (queued_window){win, exp->drains, is_checkpoint};
    exp->submitted += !is_checkpoint;
    exp->unencoded++;
    exp->has_files_to_write = true;
    pthread_mutex_unlock(&exp->lock);
    pausable_thread_wake(&exp->thread);

    for (size_t i = 0; i < drops; i++) {
        window_free(dropped[i].win);
        if (!dropped[i].is_checkpoint) {
            log_message(
                LOG_WARNING, &exp->limiter,
                "profiles are made faster than they can be written, so the oldest was dropped");
        }
    }
}

void exporter_submit(exporter *exp, window *win)
{
    submit(exp, win, false);
}

void exporter_submit_checkpoint(exporter *exp, window *copy)
{
    submit(exp, copy, !exp->replaces_one_file);
}

bool exporter_wants_checkpoint(exporter *exp)
{
    pthread_mutex_lock(&exp->lock);
    bool is_wanted = exp->file_thread != NULL && !exp->has_files_to_write;
    pthread_mutex_unlock(&exp->lock);
    return is_wanted;
}

void exporter_discard_checkpoint(exporter *exp)
{
    exp->discards_checkpoint = true;
}

uint64_t exporter_drain(exporter *exp)
{
    uint64_t ticket = ++exp->drains;
    pausable_thread_wake(&exp->thread);
    return ticket;
}

static bool is_drained(const exporter *exp, uint64_t ticket)
{
    return exp->drains_done >= ticket || exp->is_stopped;
}

bool exporter_wait(exporter *exp, uint64_t ticket, int64_t deadline_ns)
{
    WAKEUP_WAIT_UNTIL(&exp->progress, is_drained(exp, ticket), deadline_ns);
    return is_drained(exp, ticket);
}

bool exporter_is_encoding(const exporter *exp)
{
    return exp->unencoded > 0;
}

void exporter_hurry(exporter *exp)
{
    exp->hurried_until_ns = clock_monotonic_ns() + NS_PER_S;
}

pausable_thread *exporter_thread(exporter *exp)
{
    return &exp->thread;
}

void exporter_stats_read(exporter *exp, delivery_stats *out)
{
    pthread_mutex_lock(&exp->lock);
    *out = exp->published;
    out->dropped = exp->is_stopped ? (exp->submitted * exp->destinations) - out->ok - out->failed
                                   : out->dropped + (exp->evicted * exp->destinations);
    pthread_mutex_unlock(&exp->lock);
}

uint64_t exporter_lost_in_merging(const exporter *exp)
{
    return exp->lost_in_merging;
}

void exporter_pause(exporter *exp)
{
    pausable_thread_pause(&exp->thread);
    if (exp->file_thread != NULL) {
        pausable_thread_pause(exp->file_thread);
    }
}

int exporter_resume(exporter *exp)
{
    int error = exp->file_thread != NULL ? pausable_thread_resume(exp->file_thread) : 0;
    return error != 0 ? error : pausable_thread_resume(&exp->thread);
}

void exporter_abandon(exporter *exp)
{
    for (size_t i = 0; i < exp->destinations; i++) {
        destination *to = exp->queues[i].to;
        if (to != NULL && to->client != NULL) {
            http_client_abandon(to->client);
        }
        if (to != NULL && to->query_client != NULL) {
            http_client_abandon(to->query_client);
        }
    }
}

void exporter_stop(exporter *exp, int64_t deadline_ns)
{
    pthread_mutex_lock(&exp->lock);
    exp->is_closed = true;
    pthread_mutex_unlock(&exp->lock);
    exporter_resume(exp); /* it may be paused for a fork */
    pausable_thread_stop(&exp->thread);
    int64_t grace_ns = clock_monotonic_ns() + STOP_GRACE_NS;
    if (pausable_thread_join(&exp->thread, deadline_ns > grace_ns ? deadline_ns : grace_ns) &&
        !exp->has_discarded_work) {
        discard_work(exp); /* the thread could not be resumed */
    }
    exp->is_stopped = true;
    wakeup_notify(&exp->progress);
}
