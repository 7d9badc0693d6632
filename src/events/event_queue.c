#include "events/event_queue.h"

#include "base/private_heap.h"
#include "os/clock.h"
#include "os/self.h"
#include "profile/window_import.h"
#include "profile/window_read.h"

#include <stdatomic.h>

enum {
    LANES = 64,
    CAPTURE_STACK_BYTES = 32 << 10,
    EVENTS_PER_LANE = 1 << 16,
    LANE_WINDOW_BYTES = 1 << 20, /* a larger one is replaced */
};

/* A thread is in a lane for microseconds, unless it has lost its core, or is in a signal handler
 * that waits for us. */
#define MAX_WAIT_NS (500 * NS_PER_MS)

enum {
    LANE_IN_USE = 1, /* by an application thread */
    LANE_CLOSED = 2, /* the sampler is waiting to drain it, so no other thread may enter */
    LANE_HAS_EVENTS = 4,
};

typedef struct {
    _Atomic unsigned state;
    _Atomic(self_capturer *) capturer;
    buffer events;            /* event[], with ids in the capturer's window */
    window_importer importer; /* the sampler's */
    bool has_timed_out;       /* its thread may have jumped out of a signal handler, for good */
} lane;

struct event_queue {
    capture_config config;
    safe_reader model;
    drain_handler *after_drain;
    void *after_drain_context;
    _Atomic uint64_t lanes_used; /* ever; a bit for each, so that a tick touches no others */
    _Atomic bool is_abandoned;   /* for a capture that a signal handler has forked in */
    _Atomic uint64_t unreadable;
    _Atomic uint64_t dropped;
    _Atomic uint64_t overflow_weights[EVENT_KINDS];
    _Atomic uint64_t overflow_counts[EVENT_KINDS];
    lane lanes[LANES];
};

event_queue *event_queue_new(capture_config config, const safe_reader *model)
{
    event_queue *queue = private_calloc(1, sizeof *queue);
    if (queue != NULL) {
        queue->config = config;
        queue->model = *model;
    }
    return queue;
}

void event_queue_free(event_queue *queue, void (*discard)(const event *left))
{
    for (size_t i = 0; queue != NULL && i < LANES; i++) {
        lane *l = &queue->lanes[i];
        for (size_t k = 0; k < BUFFER_COUNT(l->events, event); k++) {
            discard(&BUFFER_ITEMS(l->events, event)[k]);
        }
        buffer_free(&l->events);
        window_importer_reset(&l->importer);
        self_capturer_free(l->capturer);
    }
    private_free(queue);
}

void event_queue_abandon(event_queue *queue)
{
    queue->is_abandoned = true;
    for (lane *l = queue->lanes; l < queue->lanes + LANES; l++) {
        if (l->capturer != NULL) {
            self_capturer_abandon(l->capturer);
        }
    }
}

static lane *enter_lane(event_queue *queue)
{
    for (lane *l = queue->lanes; l < queue->lanes + LANES; l++) {
        unsigned state = l->state;
        if (!(state & (LANE_IN_USE | LANE_CLOSED)) &&
            atomic_compare_exchange_strong(&l->state, &state, LANE_IN_USE | LANE_HAS_EVENTS)) {
            return l;
        }
    }
    return NULL;
}

static bool add_to_lane(event_queue *queue, lane *l, event *sampled, const label *extra)
{
    if (l->capturer == NULL) {
        queue->lanes_used |= UINT64_C(1) << (l - queue->lanes);
        l->capturer = self_capturer_new(queue->config, &queue->model);
    }
    if (l->capturer == NULL || queue->is_abandoned ||
        l->events.size == EVENTS_PER_LANE * sizeof *sampled) {
        return false;
    }
    if (sampled->kind == EVENT_CPU
            ? !capture_interrupted(l->capturer, &sampled->cpu, &sampled->stack, &sampled->labels)
            : !capture_self(l->capturer, &sampled->stack, &sampled->labels)) {
        queue->unreadable++;
    }
    if (extra != NULL) {
        sampled->labels = self_capturer_add_label(l->capturer, sampled->labels, extra);
    }
    return buffer_append(&l->events, sampled, sizeof *sampled);
}

static bool add_to_free_lane(event_queue *queue, event *sampled, const label *extra)
{
    lane *l = enter_lane(queue);
    bool is_kept = l != NULL && add_to_lane(queue, l, sampled, extra);
    if (l != NULL) {
        l->state &= ~(unsigned)LANE_IN_USE;
    }
    return is_kept;
}

bool event_queue_push_interrupted(event_queue *queue, event sampled)
{
    if (!add_to_free_lane(queue, &sampled, NULL)) {
        queue->dropped++;
    }
    return !sampled.cpu.has_failed;
}

bool event_queue_push(event_queue *queue, event sampled)
{
    return event_queue_push_labelled(queue, sampled, NULL);
}

bool event_queue_push_labelled(event_queue *queue, event sampled, const label *extra)
{
    bool is_kept =
        thread_stack_left() >= CAPTURE_STACK_BYTES && add_to_free_lane(queue, &sampled, extra);
    if (!is_kept) {
        queue->overflow_weights[sampled.kind] += (uint64_t)(sampled.weight + 0.5);
        queue->overflow_counts[sampled.kind] += (uint64_t)(sampled.count + 0.5);
    }
    return is_kept;
}

static bool close_lane(lane *l, int64_t deadline_ns)
{
    l->state |= LANE_CLOSED;
    while (l->state & LANE_IN_USE) {
        if (deadline_ns == 0 || l->has_timed_out || clock_monotonic_ns() >= deadline_ns) {
            l->has_timed_out |= deadline_ns != 0;
            return false;
        }
        clock_sleep_ns(50 * NS_PER_US);
    }
    l->has_timed_out = false;
    return true;
}

static void drain_lane(lane *l, window *win, bool closing, event_handler *handle, void *context)
{
    const window *source = self_capturer_window(l->capturer);
    event *events = BUFFER_ITEMS(l->events, event);
    for (size_t i = 0; i < BUFFER_COUNT(l->events, event); i++) {
        events[i].stack = window_import_stack(&l->importer, win, source, events[i].stack);
        if (events[i].kind != EVENT_CPU) {
            events[i].labels = window_import_labels(&l->importer, win, source, events[i].labels);
        }
        handle(context, &events[i], source);
    }
    l->events.size = 0;
    if ((closing || window_bytes(source) > LANE_WINDOW_BYTES) && self_capturer_renew(l->capturer)) {
        window_importer_reset(&l->importer);
        buffer_free(&l->events);
    }
}

bool event_queue_drain(event_queue *queue, window *win, bool closing, event_handler *handle,
                       void *context)
{
    int64_t deadline_ns = closing ? clock_monotonic_ns() + MAX_WAIT_NS : 0;
    bool is_empty = true;
    for (uint64_t left = queue->lanes_used; left != 0; left &= left - 1) {
        lane *l = &queue->lanes[__builtin_ctzll(left)];
        if (l->state & LANE_HAS_EVENTS) {
            bool is_ours = close_lane(l, deadline_ns);
            if (is_ours && l->capturer != NULL) {
                drain_lane(l, win, closing, handle, context);
            }
            if (is_ours) {
                l->state = 0;
            }
            is_empty &= is_ours;
        }
        if (closing) {
            window_importer_reset(&l->importer);
        }
    }
    for (int kind = 0; kind < EVENT_KINDS; kind++) {
        if (queue->overflow_weights[kind] != 0) {
            event total = {
                .kind = (event_kind)kind, .stack = STACK_OVERFLOW, .labels = LABELS_NONE};
            total.weight = (double)atomic_exchange(&queue->overflow_weights[kind], 0);
            total.count = (double)atomic_exchange(&queue->overflow_counts[kind], 0);
            handle(context, &total, NULL);
        }
    }
    if (queue->after_drain != NULL) {
        queue->after_drain(queue->after_drain_context, win, closing);
    }
    return is_empty;
}

void event_queue_after_drain(event_queue *queue, drain_handler *handle, void *context)
{
    queue->after_drain = handle;
    queue->after_drain_context = context;
}

uint64_t event_queue_unreadable(const event_queue *queue)
{
    return queue->unreadable;
}

uint64_t event_queue_dropped(const event_queue *queue)
{
    return queue->dropped;
}
