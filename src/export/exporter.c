/* A window waits in the queue, is encoded once for each destination, and the result moves to that
 * destination's retry queue. */
#include "export/exporter.h"

#include "base/pausable_thread.h"
#include "export/retry_queue.h"
#include "os/clock.h"
#include "profile/window_read.h"

#include <errno.h>
#include <stdlib.h>

enum {
    MAX_DESTINATIONS = 4,
    INBOX_MAX_WINDOWS = 8,
    INBOX_MAX_BYTES = 96 << 20,
};

#define DEFAULT_FIRST_RETRY_NS (500 * NS_PER_MS)
#define STOP_GRACE_NS (200 * NS_PER_MS)

typedef struct {
    window *win;
    uint64_t round; /* see retry_queue.h */
} submission;

struct exporter {
    size_t destinations;
    pausable_thread thread;
    wakeup progress; /* wakes the threads that wait in a drain */

    /* The thread's. */
    retry_queue queues[MAX_DESTINATIONS];
    submission encoding;
    size_t encoding_for; /* an index into queues */
    bool has_discarded_work;

    /* Shared. The lock is never held across encoding, freeing or a system call. */
    pthread_mutex_t lock;
    bool is_closed;                      /* to new windows */
    submission inbox[INBOX_MAX_WINDOWS]; /* oldest first */
    size_t waiting;
    uint64_t submitted;
    uint64_t pushed_out; /* of the inbox */
    exporter_stats published;
    log_limiter limiter;

    /* Shared without the lock, so that a signal handler can drain. */
    _Atomic uint64_t round;
    _Atomic uint64_t settled_round; /* no round up to this one is still owed an attempt */
    _Atomic bool is_stopped;
};

static submission take_oldest(exporter *exp)
{
    submission oldest = exp->inbox[0];
    exp->waiting--;
    memmove(exp->inbox, exp->inbox + 1, exp->waiting * sizeof oldest);
    return oldest;
}

static void encode_step(exporter *exp, uint64_t pushed_out)
{
    retry_queue *box = &exp->queues[exp->encoding_for];
    exporter_stats so_far = box->stats;
    so_far.dropped += pushed_out;
    buffer body = {0};
    int error = box->to->encode(box->to, exp->encoding.win, &so_far, &body);
    if (error == EAGAIN) {
        return;
    }
    if (error == 0) {
        retry_queue_add(box, &body, exp->encoding.round);
    } else {
        retry_queue_add_failure(box, error);
    }
    buffer_free(&body);
    if (++exp->encoding_for == exp->destinations) {
        window_free(exp->encoding.win);
        exp->encoding.win = NULL;
        exp->encoding_for = 0;
    }
}

/* Returns when the next step is due. */
static int64_t encode_and_send(exporter *exp)
{
    pthread_mutex_lock(&exp->lock);
    if (exp->encoding.win == NULL && exp->waiting > 0) {
        exp->encoding = take_oldest(exp);
    }
    uint64_t round = exp->round;
    uint64_t pushed_out = exp->pushed_out;
    pthread_mutex_unlock(&exp->lock);

    int64_t due_ns = NEVER;
    if (exp->encoding.win != NULL) {
        encode_step(exp, pushed_out);
        due_ns = 0;
    }
    for (size_t i = 0; i < exp->destinations; i++) {
        int64_t box_due_ns = retry_queue_step(&exp->queues[i], round);
        due_ns = box_due_ns < due_ns ? box_due_ns : due_ns;
    }
    return due_ns;
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* With the lock held. True if a drain has been settled. */
static bool publish(exporter *exp)
{
    uint64_t settled = exp->waiting > 0 ? exp->inbox[0].round : exp->round;
    if (exp->encoding.win != NULL) {
        settled = earlier(settled, exp->encoding.round);
    }
    exporter_stats *total = &exp->published;
    total->ok = total->failed = total->dropped = 0;
    int64_t latest_error_ns = 0;
    for (size_t i = 0; i < exp->destinations; i++) {
        const retry_queue *box = &exp->queues[i];
        settled = earlier(settled, retry_queue_oldest_round(box));
        total->ok += box->stats.ok;
        total->failed += box->stats.failed;
        total->dropped += box->stats.dropped;
        if (box->error_ns > latest_error_ns) {
            latest_error_ns = box->error_ns;
            memcpy(total->last_error, box->stats.last_error, sizeof total->last_error);
        }
    }
    bool advanced = settled > exp->settled_round;
    exp->settled_round = settled;
    return advanced;
}

/* This waits for blocking calls, so it normally runs on the thread, which can be left behind. */
static void discard_work(exporter *exp)
{
    for (size_t i = 0; i < exp->destinations; i++) {
        retry_queue_close(&exp->queues[i], exp->round);
    }
    window_free(exp->encoding.win);
    for (size_t i = 0; i < exp->waiting; i++) {
        window_free(exp->inbox[i].win);
    }
    pthread_mutex_lock(&exp->lock);
    publish(exp);
    pthread_mutex_unlock(&exp->lock);
    exp->has_discarded_work = true;
}

static int64_t step(void *owner)
{
    exporter *exp = owner;
    int64_t due_ns = encode_and_send(exp);
    log_write_postponed();
    pthread_mutex_lock(&exp->lock);
    bool has_advanced = publish(exp);
    pthread_mutex_unlock(&exp->lock);
    if (has_advanced) {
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
        exp->queues[i].to->rest(exp->queues[i].to);
    }
}

static const pausable_work EXPORTING = {.thread_name = "ddprof-export", .step = step, .end = end};

static int add_destination(exporter *exp, const exporter_config *config,
                           int (*make)(const exporter_config *, destination **))
{
    destination *to;
    int error = make(config, &to);
    if (error == 0) {
        retry_queue_open(&exp->queues[exp->destinations++], to,
                         config->first_retry_ns > 0 ? config->first_retry_ns
                                                    : DEFAULT_FIRST_RETRY_NS);
    }
    return error;
}

void exporter_free(exporter *exp)
{
    if (!exp->thread.thread.started) {
        pthread_mutex_destroy(&exp->lock);
        free(exp);
    }
}

int exporter_start(const exporter_config *config, exporter **out)
{
    exporter *exp = calloc(1, sizeof *exp);
    if (exp == NULL) {
        return ENOMEM;
    }
    pthread_mutex_init(&exp->lock, NULL);
    exp->thread = (pausable_thread){.work = &EXPORTING, .owner = exp};
    int error = 0;
    if (config->output_prefix != NULL || config->output_file != NULL) {
        error = add_destination(exp, config, file_destination_new);
    }
    if (error == 0 && config->datadog.route.url != NULL) {
        error = add_destination(exp, config, datadog_destination_new);
    }
    if (error == 0 && config->otlp.route.url != NULL) {
        error = add_destination(exp, config, otlp_destination_new);
    }
    if (error == 0 && config->pyroscope.route.url != NULL) {
        error = add_destination(exp, config, pyroscope_destination_new);
    }
    if (error == 0) {
        error = pausable_thread_resume(&exp->thread);
    }
    if (error != 0) {
        discard_work(exp);
        exporter_free(exp);
        return error;
    }
    *out = exp;
    return 0;
}

static bool inbox_has_room(const exporter *exp, size_t bytes)
{
    for (size_t i = 0; i < exp->waiting; i++) {
        bytes += window_bytes(exp->inbox[i].win);
    }
    return exp->waiting < INBOX_MAX_WINDOWS && bytes <= INBOX_MAX_BYTES;
}

void exporter_submit(exporter *exp, window *win)
{
    if (exp->destinations == 0) {
        window_free(win);
        return;
    }
    window *dropped[INBOX_MAX_WINDOWS];
    size_t drops = 0;
    pthread_mutex_lock(&exp->lock);
    if (exp->is_closed) { /* from a sampler that was stuck when it was stopped */
        pthread_mutex_unlock(&exp->lock);
        window_free(win);
        return;
    }
    while (exp->waiting > 0 && !inbox_has_room(exp, window_bytes(win))) {
        dropped[drops++] = take_oldest(exp).win;
    }
    exp->inbox[exp->waiting++] = (submission){.win = win, .round = exp->round};
    exp->submitted++;
    exp->pushed_out += drops;
    pthread_mutex_unlock(&exp->lock);
    pausable_thread_wake(&exp->thread);

    for (size_t i = 0; i < drops; i++) {
        window_free(dropped[i]);
        log_message(LOG_WARNING, &exp->limiter,
                    "profiles are made faster than they can be written, so the oldest was dropped");
    }
}

void exporter_drain(exporter *exp, int64_t deadline_ns)
{
    uint64_t round = ++exp->round;
    pausable_thread_wake(&exp->thread);
    for (;;) {
        uint32_t seen = wakeup_count(&exp->progress);
        if (exp->settled_round >= round || exp->is_stopped || clock_monotonic_ns() >= deadline_ns) {
            return;
        }
        wakeup_wait(&exp->progress, seen, deadline_ns);
    }
}

void exporter_stats_read(exporter *exp, exporter_stats *out)
{
    pthread_mutex_lock(&exp->lock);
    *out = exp->published;
    out->dropped = exp->is_stopped ? (exp->submitted * exp->destinations) - out->ok - out->failed
                                   : out->dropped + (exp->pushed_out * exp->destinations);
    pthread_mutex_unlock(&exp->lock);
}

void exporter_pause(exporter *exp)
{
    pausable_thread_pause(&exp->thread);
}

int exporter_resume(exporter *exp)
{
    return pausable_thread_resume(&exp->thread);
}

void exporter_abandon(exporter *exp)
{
    for (size_t i = 0; i < exp->destinations; i++) {
        destination *to = exp->queues[i].to;
        if (to != NULL && to->abandon != NULL) {
            to->abandon(to);
        }
    }
}

void exporter_stop(exporter *exp, int64_t deadline_ns)
{
    pthread_mutex_lock(&exp->lock);
    exp->is_closed = true;
    pthread_mutex_unlock(&exp->lock);
    pausable_thread_resume(&exp->thread); /* it may be paused for a fork */
    pausable_thread_stop(&exp->thread);
    int64_t grace_ns = clock_monotonic_ns() + STOP_GRACE_NS;
    if (pausable_thread_join(&exp->thread, deadline_ns > grace_ns ? deadline_ns : grace_ns) &&
        !exp->has_discarded_work) {
        discard_work(exp); /* the thread could not be resumed */
    }
    exp->is_stopped = true;
    wakeup_notify(&exp->progress);
}
