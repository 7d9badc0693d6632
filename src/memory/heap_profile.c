#include "memory/heap_profile.h"

#include "base/private_heap.h"
#include "base/unique_bits.h"
#include "memory/listeners.h"
#include "os/clock.h"
#include "profile/window_import.h"

#include <math.h>

enum {
    MAX_BLOCKS = 1 << 15,
    HIGH_WATER = MAX_BLOCKS / 4 * 3,
    LOW_WATER = MAX_BLOCKS / 4,
};

#define STOP_TIMEOUT_NS (500 * NS_PER_MS)

struct heap_profile {
    alloc_listener listener;
    event_queue *queue;
    uint64_t id;
    buffer blocks;     /* event[], some of which have been freed since */
    double min_weight; /* lighter blocks are thinned out */
    uint64_t lost_before_window;
    uint64_t random;
};

/* Runs inside the allocator, on the application's thread. */
static void push_block(alloc_listener *listener, const sampled_block *block)
{
    event sampled = {.kind = EVENT_ALLOCATION,
                     .weight = block->bytes,
                     .count = block->blocks,
                     .handle = block->handle};
    bool is_kept = event_queue_push(((heap_profile *)listener)->queue, sampled);
    if (!is_kept) {
        live_block_remove(block->handle);
    }
    if (!block->is_already_held && (!is_kept || block->handle == 0)) {
        listener->lost++;
    }
}

heap_profile *heap_profile_start(uint64_t interval, event_queue *queue)
{
    heap_profile *heap = private_malloc(sizeof *heap);
    if (heap == NULL) {
        return NULL;
    }
    *heap = (heap_profile){.listener = {.interval = interval, .on_block = push_block},
                           .queue = queue,
                           .id = unique_bits() | 1,
                           .min_weight = 1,
                           .random = unique_bits()};
    if (!listeners_add(&heap->listener)) {
        private_free(heap);
        return NULL;
    }
    return heap;
}

void heap_profile_discard(const event *block)
{
    if (block->kind == EVENT_ALLOCATION) {
        live_block_remove(block->handle);
    }
}

bool heap_profile_stop(heap_profile *heap)
{
    if (heap == NULL) {
        return true;
    }
    bool is_unused = listeners_remove(&heap->listener, clock_monotonic_ns() + STOP_TIMEOUT_NS);
    for (size_t i = 0; i < BUFFER_COUNT(heap->blocks, event); i++) {
        heap_profile_discard(&BUFFER_ITEMS(heap->blocks, event)[i]);
    }
    buffer_free(&heap->blocks);
    if (is_unused) {
        private_free(heap);
    }
    return is_unused;
}

/* A block near the interval stands for 1.6 blocks, so always rounding to 2 would be biased. */
static int64_t round_randomly(heap_profile *heap, double count)
{
    return (int64_t)ceil(count - random_fraction(&heap->random));
}

/* Whether the block is alive, and survives thinning. A light survivor gets a larger weight. */
static bool keep_block(heap_profile *heap, event *block)
{
    if (!live_block_exists(block->handle)) {
        return false;
    }
    /* A block resized in place is not sampled again, so its weight becomes its real size. */
    size_t size = live_block_take_new_size(block->handle);
    if (size != 0) {
        block->weight = (double)size;
        block->count = 1;
    }
    double chance = block->weight / heap->min_weight;
    if (chance >= 1) {
        return true;
    }
    if (random_fraction(&heap->random) > chance) {
        live_block_remove(block->handle);
        return false;
    }
    block->weight = heap->min_weight;
    block->count /= chance;
    return true;
}

static void sweep(heap_profile *heap)
{
    event *blocks = BUFFER_ITEMS(heap->blocks, event);
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(heap->blocks, event); i++) {
        if (keep_block(heap, &blocks[i])) {
            blocks[kept++] = blocks[i];
        }
    }
    heap->blocks.size = kept * sizeof *blocks;
}

static void add_sample(heap_profile *heap, window *win, const event *block, int bytes_value,
                       int count_value)
{
    sample s = {.stack = block->stack, .labels = block->labels};
    s.values[bytes_value] = llround(block->weight);
    s.values[count_value] = round_randomly(heap, block->count);
    window_add(win, GROUP_MEMORY, &s);
}

void heap_profile_add(heap_profile *heap, window *win, event block)
{
    add_sample(heap, win, &block, VALUE_ALLOC_SPACE, VALUE_ALLOC_SAMPLES);
    if (BUFFER_COUNT(heap->blocks, event) == MAX_BLOCKS) {
        for (sweep(heap); BUFFER_COUNT(heap->blocks, event) > HIGH_WATER; sweep(heap)) {
            heap->min_weight = 1.5 * fmax(heap->min_weight, (double)heap->listener.interval);
        }
    }
    if (keep_block(heap, &block) && !buffer_append(&heap->blocks, &block, sizeof block)) {
        live_block_remove(block.handle);
        heap->listener.lost++;
    }
}

uint64_t heap_profile_lost(const heap_profile *heap)
{
    return heap->listener.lost;
}

void heap_profile_report(heap_profile *heap, window *win, window_summary *summary)
{
    sweep(heap);
    for (size_t i = 0; i < BUFFER_COUNT(heap->blocks, event); i++) {
        add_sample(heap, win, &BUFFER_ITEMS(heap->blocks, event)[i], VALUE_HEAP_SPACE,
                   VALUE_HEAP_SAMPLES);
    }
    summary->periods[GROUP_MEMORY] = (int64_t)heap->listener.interval;
    summary->heap_id = heap->id;
    summary->lost_blocks = heap_profile_lost(heap) - heap->lost_before_window;
}

void heap_profile_move(heap_profile *heap, const window *from, window *to)
{
    window_importer importer = {0};
    for (size_t i = 0; i < BUFFER_COUNT(heap->blocks, event); i++) {
        event *block = &BUFFER_ITEMS(heap->blocks, event)[i];
        block->stack = window_import_stack(&importer, to, from, block->stack);
        block->labels = window_import_labels(&importer, to, from, block->labels);
    }
    window_importer_reset(&importer);
}

void heap_profile_end_window(heap_profile *heap)
{
    heap->lost_before_window = heap_profile_lost(heap);
    if (BUFFER_COUNT(heap->blocks, event) < LOW_WATER) {
        heap->min_weight = fmax(heap->min_weight / 2, 1);
    }
}
