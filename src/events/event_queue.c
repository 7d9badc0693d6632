#include "events/event_queue.h"

#include "capture/self_capture.h"
#include "os/clock.h"
#include "os/self.h"
#include "profile/window_import.h"
#include "profile/window_read.h"

#include <stdlib.h>

enum {
    LANES = 64,
    OBSERVER_STACK_BYTES = 32 << 10,
    BLOCKS_PER_LANE = 1 << 16,
    LANE_WINDOW_BYTES = 1 << 20, /* beyond which it is renewed */
};

/* A thread is in a lane for microseconds, unless it has lost its core, or is in a signal handler
 * that waits for us. */
#define PATIENCE_NS (500 * NS_PER_MS)

enum {
    LANE_IN_USE = 1, /* by a thread that allocates */
    LANE_CLOSED = 2, /* to further ones, by the sampler */
    LANE_HAS_NEWS = 4,
};

typedef struct {
    _Atomic unsigned state;
    _Atomic(block_observer *) observer;
    buffer blocks;         /* observed_block[], with ids in the observer's window */
    window_importer known; /* the sampler's */
} lane;

struct block_inbox {
    alloc_listener listener;
    sampler_config config;
    safe_reader model;
    _Atomic uint64_t unreadable;
    _Atomic uint64_t overflow_bytes;
    _Atomic uint64_t overflow_blocks;
    lane lanes[LANES];
};

static lane *enter_lane(block_inbox *inbox)
{
    for (lane *l = inbox->lanes; l < inbox->lanes + LANES; l++) {
        unsigned state = l->state;
        if (!(state & (LANE_IN_USE | LANE_CLOSED)) &&
            atomic_compare_exchange_strong(&l->state, &state, LANE_IN_USE | LANE_HAS_NEWS)) {
            return l;
        }
    }
    return NULL;
}

static bool leave_in_lane(block_inbox *inbox, lane *l, const sampled_block *sampled)
{
    if (l->observer == NULL) {
        l->observer = block_observer_new(&inbox->config, &inbox->model);
    }
    observed_block block = {.sampled = *sampled};
    if (l->observer == NULL || l->blocks.size == BLOCKS_PER_LANE * sizeof block) {
        return false;
    }
    if (!block_observe(l->observer, &block.stack, &block.labels)) {
        inbox->unreadable++;
    }
    return buffer_append(&l->blocks, &block, sizeof block);
}

static void hear(alloc_listener *listener, const sampled_block *sampled)
{
    block_inbox *inbox = (block_inbox *)listener;
    lane *l = thread_stack_left() >= OBSERVER_STACK_BYTES ? enter_lane(inbox) : NULL;
    bool is_kept = l != NULL && leave_in_lane(inbox, l, sampled);
    if (l != NULL) {
        l->state &= ~(unsigned)LANE_IN_USE;
    }
    if (!is_kept) {
        live_end(sampled->ticket);
        inbox->overflow_bytes += (uint64_t)(sampled->bytes + 0.5);
        inbox->overflow_blocks += (uint64_t)(sampled->blocks + 0.5);
    }
    if (!sampled->has_crept && (!is_kept || sampled->ticket == 0)) {
        listener->lost++;
    }
}

block_inbox *block_inbox_new(const sampler_config *config, const safe_reader *model)
{
    block_inbox *inbox = calloc(1, sizeof *inbox);
    if (inbox == NULL) {
        return NULL;
    }
    inbox->listener = (alloc_listener){.interval = config->memory_interval, .hear = hear};
    inbox->config = *config;
    inbox->model = *model;
    if (!listeners_add(&inbox->listener)) {
        free(inbox);
        return NULL;
    }
    return inbox;
}

static observed_block *blocks_in(const lane *l, size_t *count)
{
    *count = l->blocks.size / sizeof(observed_block);
    return (observed_block *)(void *)l->blocks.bytes;
}

void block_inbox_free(block_inbox *inbox)
{
    if (inbox == NULL || !listeners_remove(&inbox->listener, clock_monotonic_ns() + PATIENCE_NS)) {
        return;
    }
    for (lane *l = inbox->lanes; l < inbox->lanes + LANES; l++) {
        size_t count;
        const observed_block *blocks = blocks_in(l, &count);
        for (size_t i = 0; i < count; i++) {
            live_end(blocks[i].sampled.ticket);
        }
        buffer_free(&l->blocks);
        window_importer_reset(&l->known);
        block_observer_free(l->observer);
    }
    free(inbox);
}

void block_inbox_abandon(block_inbox *inbox)
{
    for (lane *l = inbox->lanes; l < inbox->lanes + LANES; l++) {
        if (l->observer != NULL) {
            block_observer_abandon(l->observer);
        }
    }
}

static bool close_lane(lane *l, int64_t deadline_ns)
{
    l->state |= LANE_CLOSED;
    while (l->state & LANE_IN_USE) {
        if (deadline_ns == 0 || clock_monotonic_ns() >= deadline_ns) {
            return false;
        }
        clock_sleep_ns(50 * NS_PER_US);
    }
    return true;
}

static void empty_lane(lane *l, window *win, bool closing, block_taker *take, void *context)
{
    const window *theirs = block_observer_window(l->observer);
    size_t count;
    const observed_block *blocks = blocks_in(l, &count);
    for (size_t i = 0; i < count; i++) {
        observed_block block = blocks[i];
        block.stack = window_import_stack(&l->known, win, theirs, block.stack);
        block.labels = window_import_labels(&l->known, win, theirs, block.labels);
        take(context, block);
    }
    l->blocks.size = 0;
    if ((closing || window_bytes(theirs) > LANE_WINDOW_BYTES) &&
        block_observer_renew(l->observer)) {
        window_importer_reset(&l->known);
        buffer_free(&l->blocks);
    }
}

bool block_inbox_empty(block_inbox *inbox, window *win, bool closing, block_taker *take,
                       void *context)
{
    int64_t deadline_ns = closing ? clock_monotonic_ns() + PATIENCE_NS : 0;
    bool is_empty = true;
    for (lane *l = inbox->lanes; l < inbox->lanes + LANES; l++) {
        if (l->state & LANE_HAS_NEWS) {
            bool is_ours = close_lane(l, deadline_ns);
            if (is_ours && l->observer != NULL) {
                empty_lane(l, win, closing, take, context);
            }
            if (is_ours) {
                l->state = 0;
            }
            is_empty &= is_ours;
        }
        if (closing) {
            window_importer_reset(&l->known);
        }
    }
    if (inbox->overflow_bytes != 0) {
        sampled_block sum = {.bytes = (double)atomic_exchange(&inbox->overflow_bytes, 0),
                             .blocks = (double)atomic_exchange(&inbox->overflow_blocks, 0)};
        take(context, (observed_block){STACK_OVERFLOW, LABELS_NONE, sum});
    }
    return is_empty;
}

uint64_t block_inbox_unreadable(const block_inbox *inbox)
{
    return inbox->unreadable;
}

uint64_t block_inbox_lost(const block_inbox *inbox)
{
    return inbox->listener.lost;
}
