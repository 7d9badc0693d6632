/* event_queue.h: carries the events that application threads sample of themselves to one sampler.
 *
 * The queue has many lanes. A thread takes a free one, captures its own stack and labels, and
 * leaves the event there. The sampler drains the lanes at each tick, so no thread waits for it.
 *
 * Ownership: a sampler owns the queue. It is freed only once no thread can be inside _push().
 * Threads:   any thread may _push(), with or without the GIL. The other calls are the sampler's.
 * Fork:      the child calls _abandon(), which is async-signal-safe, and nothing else.
 * Limits:    64 lanes, made as needed, of 65,536 events each. An allocation or an exception that
 *            finds no room, or whose thread has less than 32 KiB of stack left, is charged to
 *            <overflow>.
 */
#pragma once

#include "capture/self_capture.h"

typedef struct event_queue event_queue;

typedef enum {
    EVENT_ALLOCATION,
    EVENT_CPU,
    EVENT_EXCEPTION,
    EVENT_KINDS,
} event_kind;

typedef struct {
    event_kind kind;
    stack_id stack; /* the queue fills in these two */
    labels_id labels;
    double weight; /* how much this sample stands for, in the unit of its kind */
    union {
        struct {
            double count;    /* and how many events */
            uint64_t handle; /* is for the code that measures this kind; may be 0 */
        };
        interruption cpu;
    };
} event;

/* `model` is a reader that has just been opened. NULL when out of memory. */
event_queue *event_queue_new(capture_config config, const safe_reader *model);
void event_queue_free(event_queue *queue, void (*discard)(const event *left)); /* accepts NULL */
void event_queue_abandon(event_queue *queue);

/* False if there was no room. Its weight and count are then still reported, but not its handle. */
bool event_queue_push(event_queue *queue, event sampled);

/* The same, with one more label, which is lost if there was no room. */
bool event_queue_push_labelled(event_queue *queue, event sampled, const label *extra);

/* As _push(), from a signal handler, as capture_interrupted() allows. With no room, it is dropped.
 * False if the kernel refused a read. */
bool event_queue_push_interrupted(event_queue *queue, event sampled);

/* The labels of an EVENT_CPU are still ids in `source`, as they lack those of the thread. */
typedef void event_handler(void *context, const event *drained, const window *source);

/* Hands over each event, with its ids in `win`. False if a lane was in use, and is left for the
 * next call. With `closing` it waits for such a lane, and `win` must not be passed again. */
bool event_queue_drain(event_queue *queue, window *win, bool closing, event_handler *handle,
                       void *context);

/* Has each drain end with this call, for a kind that keeps ids in `win` between drains. There is
 * room for one, and NULL removes it. */
typedef void drain_handler(void *context, window *win, bool closing);
void event_queue_after_drain(event_queue *queue, drain_handler *handle, void *context);

/* Both since the start: stacks, and the events of signal handlers. */
uint64_t event_queue_unreadable(const event_queue *queue);
uint64_t event_queue_dropped(const event_queue *queue);
