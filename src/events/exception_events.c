#include "events/exception_events.h"

#include "base/private_heap.h"
#include "base/unique_bits.h"
#include "events/exception_counts.h"
#include "os/clock.h"
#include "profile/keys.h"

#include <stdatomic.h>

enum {
    MAX_LISTENERS = 32,
    BUDGET = 400,
    THOROUGH_BUDGET = 10000,
};

#define ROUND_NS NS_PER_S
#define STOP_TIMEOUT_NS (500 * NS_PER_MS)

typedef struct {
    counter_ref counter; /* 0 if there is none */
    stack_id stack;
    labels_id labels; /* with no task, span or request */
} last_capture;

struct exception_events {
    event_queue *queue;
    exception_counts *counts;
    int64_t round_began_ns;
    bool has_captures;                     /* in this round */
    last_capture last[EXCEPTION_COUNTERS]; /* with ids in the open window */
};

typedef struct {
    _Atomic(exception_events *) listener;
    _Atomic unsigned callers;
} place;

static place places[MAX_LISTENERS];
static _Atomic unsigned places_used; /* ever; a bit for each */
static _Atomic bool is_hook_on;

static void add_count(window *win, stack_id stack, labels_id labels, int64_t count)
{
    if (count != 0) {
        sample s = {.stack = stack, .labels = labels, .values[VALUE_EXCEPTIONS] = count};
        window_add(win, GROUP_EXCEPTIONS, &s);
    }
}

/* The others that a capture stands for may have been raised by any task, span or request. */
void exception_events_add(exception_events *events, window *win, const event *raised)
{
    labels_id anyones = raised->labels | LABELS_WITHOUT_TASK | LABELS_WITHOUT_SPAN;
    add_count(win, raised->stack, raised->labels, 1);
    add_count(win, raised->stack, anyones, (int64_t)raised->weight - 1);
    events->has_captures = true;
    if (raised->handle != 0) {
        events->last[counter_index(raised->handle)] =
            (last_capture){raised->handle, raised->stack, anyones};
    }
}

/* A counter whose first capture is still in the queue keeps its count for the next round. */
static void end_round_if_due(void *context, window *win, bool closing)
{
    exception_events *events = context;
    if (!events->has_captures ||
        (!closing && clock_monotonic_ns() - events->round_began_ns < ROUND_NS)) {
        return;
    }
    for (last_capture *last = events->last; last < events->last + EXCEPTION_COUNTERS; last++) {
        if (last->counter != 0) {
            add_count(win, last->stack, last->labels,
                      exception_counts_take(events->counts, last->counter));
            last->counter = 0;
        }
    }
    exception_counts_next_round(events->counts);
    events->round_began_ns = clock_monotonic_ns();
    events->has_captures = false;
}

/* Only a checkpoint finds a round under way. */
void exception_events_report(exception_events *events, window *win, window_summary *summary)
{
    for (size_t i = 0; events->has_captures && i < EXCEPTION_COUNTERS; i++) {
        const last_capture *last = &events->last[i];
        if (last->counter != 0) {
            add_count(win, last->stack, last->labels,
                      exception_counts_peek(events->counts, last->counter));
        }
    }
    summary->periods[GROUP_EXCEPTIONS] = is_hook_on;
}

static void free_events(exception_events *events)
{
    exception_counts_free(events->counts);
    private_free(events);
}

exception_events *exception_events_start(event_queue *queue, bool is_thorough)
{
    exception_events *events = private_calloc(1, sizeof *events);
    if (events == NULL) {
        return NULL;
    }
    events->queue = queue;
    events->round_began_ns = clock_monotonic_ns();
    events->counts = exception_counts_new(is_thorough ? THOROUGH_BUDGET : BUDGET, unique_bits());
    for (unsigned i = 0; i < MAX_LISTENERS && events->counts != NULL; i++) {
        if (atomic_compare_exchange_strong(&places[i].listener, &(exception_events *){NULL},
                                           events)) {
            places_used |= 1U << i;
            event_queue_after_drain(queue, end_round_if_due, events);
            return events;
        }
    }
    free_events(events);
    return NULL;
}

bool exception_events_stop(exception_events *events)
{
    if (events == NULL) {
        return true;
    }
    event_queue_after_drain(events->queue, NULL, NULL);
    int64_t deadline_ns = clock_monotonic_ns() + STOP_TIMEOUT_NS;
    bool is_unused = true;
    for (place *p = places; p < places + MAX_LISTENERS; p++) {
        if (p->listener == events) {
            p->listener = NULL;
            while (!(is_unused = p->callers == 0) && clock_monotonic_ns() < deadline_ns) {
                clock_sleep_ns(50 * NS_PER_US);
            }
        }
    }
    if (is_unused) {
        free_events(events);
    }
    return is_unused;
}

void exception_events_forget(void)
{
    for (place *p = places; p < places + MAX_LISTENERS; p++) {
        p->listener = NULL;
        p->callers = 0;
    }
}

bool exception_events_are_wanted(void)
{
    bool is_wanted = false;
    for (const place *p = places; p < places + MAX_LISTENERS; p++) {
        is_wanted |= p->listener != NULL;
    }
    return is_wanted;
}

void exception_events_set_hooked(bool is_hooked)
{
    is_hook_on = is_hooked;
}

static void count_or_capture(exception_events *events, raised_exception *raised)
{
    counter_ref counter;
    uint32_t weight = exception_counts_add(events->counts, raised->type, raised->path, &counter);
    if (weight == 0) {
        return;
    }
    event sampled = {.kind = EVENT_EXCEPTION, .weight = weight, .handle = counter};
    label type = {.key = TEXT(LABEL_EXCEPTION_TYPE), .string = raised->name_type(raised)};
    if (!event_queue_push_labelled(events->queue, sampled, &type)) {
        exception_counts_retry(events->counts, counter);
    }
}

void exception_events_notify(raised_exception *raised)
{
    for (unsigned left = places_used; left != 0; left &= left - 1) {
        place *p = &places[__builtin_ctz(left)];
        if (p->listener == NULL) {
            continue;
        }
        p->callers++;
        exception_events *events = p->listener;
        if (events != NULL) {
            count_or_capture(events, raised);
        }
        p->callers--;
    }
}
