#include "memory/heap_profile.h"

#include "base/hash.h"
#include "memory/alloc_hooks.h"
#include "memory/byte_countdown.h"
#include "os/clock.h"
#include "os/self.h"
#include "profile/window_import.h"

#include <math.h>

enum {
    MAX_BLOCKS = 1 << 15,
    CROWDED = MAX_BLOCKS / 4 * 3,
    ROOMY = MAX_BLOCKS / 4,
};

static size_t block_count(const heap_account *a)
{
    return a->blocks.size / sizeof(observed_block);
}

static observed_block *blocks_of(const heap_account *a)
{
    return (observed_block *)(void *)a->blocks.bytes;
}

bool heap_account_open(heap_account *a, const sampler_config *config, const safe_reader *model)
{
    uint64_t id =
        hash_mix(hash_mix((uint64_t)clock_unix_ns(), (uint64_t)process_id()), (uintptr_t)a);
    *a = (heap_account){.inbox = block_inbox_new(config, model),
                        .interval = config->memory_interval,
                        .id = id | 1,
                        .least_bytes = 1};
    return a->inbox != NULL;
}

void heap_account_free(heap_account *a)
{
    block_inbox_free(a->inbox);
    for (size_t i = 0; i < block_count(a); i++) {
        live_end(blocks_of(a)[i].sampled.ticket);
    }
    buffer_free(&a->blocks);
}

/* Up or down at random: a block near the interval stands for 1.6, and must not always count as 2.
 */
static int64_t rounded(double count)
{
    return (int64_t)ceil(count - gauge_random());
}

/* Whether it is alive and, if it stands for too little, has won the right to stand for more. */
static bool keeps(const heap_account *a, sampled_block *block)
{
    if (!live_holds(block->ticket)) {
        return false;
    }
    /* Had it not been held, it would have had a fresh chance. So now it stands for itself alone. */
    size_t size = live_take_creep(block->ticket);
    if (size != 0) {
        block->bytes = (double)size;
        block->blocks = 1;
    }
    double chance = block->bytes / a->least_bytes;
    if (chance >= 1) {
        return true;
    }
    if (gauge_random() > chance) {
        live_end(block->ticket);
        return false;
    }
    block->bytes = a->least_bytes;
    block->blocks /= chance;
    return true;
}

static void sweep(heap_account *a)
{
    observed_block *blocks = blocks_of(a);
    size_t kept = 0;
    for (size_t i = 0; i < block_count(a); i++) {
        if (keeps(a, &blocks[i].sampled)) {
            blocks[kept++] = blocks[i];
        }
    }
    a->blocks.size = kept * sizeof *blocks;
}

static void take(void *context, observed_block block)
{
    heap_account *a = context;
    sample allocated = {.stack = block.stack, .labels = block.labels};
    allocated.values[VALUE_ALLOC_SPACE] = llround(block.sampled.bytes);
    allocated.values[VALUE_ALLOC_SAMPLES] = rounded(block.sampled.blocks);
    window_add(a->win, GROUP_MEMORY, &allocated);
    if (block_count(a) == MAX_BLOCKS) {
        for (sweep(a); block_count(a) > CROWDED; sweep(a)) {
            a->least_bytes = 1.5 * fmax(a->least_bytes, (double)a->interval);
        }
    }
    if (keeps(a, &block.sampled) && !buffer_append(&a->blocks, &block, sizeof block)) {
        live_end(block.sampled.ticket);
        a->unkept++;
    }
}

bool heap_account_tick(heap_account *a, window *win, bool closing)
{
    a->win = win;
    alloc_hooks_watch();
    return block_inbox_empty(a->inbox, win, closing, take, a);
}

uint64_t heap_account_lost(const heap_account *a)
{
    return block_inbox_lost(a->inbox) + a->unkept;
}

void heap_account_report(heap_account *a, window *win, window_summary *summary)
{
    sweep(a);
    for (size_t i = 0; i < block_count(a); i++) {
        const observed_block *block = &blocks_of(a)[i];
        sample alive = {.stack = block->stack, .labels = block->labels};
        alive.values[VALUE_HEAP_SPACE] = llround(block->sampled.bytes);
        alive.values[VALUE_HEAP_SAMPLES] = rounded(block->sampled.blocks);
        window_add(win, GROUP_MEMORY, &alive);
    }
    summary->periods[GROUP_MEMORY] = (int64_t)a->interval;
    summary->heap_id = a->id;
    summary->lost_blocks = heap_account_lost(a) - a->lost_before_window;
}

void heap_account_move(heap_account *a, const window *from, window *to)
{
    window_importer known = {0};
    for (size_t i = 0; i < block_count(a); i++) {
        observed_block *block = &blocks_of(a)[i];
        block->stack = window_import_stack(&known, to, from, block->stack);
        block->labels = window_import_labels(&known, to, from, block->labels);
    }
    window_importer_reset(&known);
    a->lost_before_window = heap_account_lost(a);
    if (block_count(a) < ROOMY) {
        a->least_bytes = fmax(a->least_bytes / 2, 1);
    }
}
