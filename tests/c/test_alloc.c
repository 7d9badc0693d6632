#include "check.h"

#include "memory/byte_countdown.h"
#include "memory/listeners.h"

#include <math.h>
#include <pthread.h>

enum {
    THREADS = 4,
    ROUNDS = 50000,
};

static void end_all(const void *block)
{
    block_handle handles[LIVE_BUCKET];
    for (size_t i = live_block_find(block, handles); i > 0; i--) {
        live_block_remove(handles[i - 1]);
    }
}

static void test_a_ticket_is_not_revived_by_the_next_block_at_its_address(void)
{
    CHECK(live_blocks_open());
    const char block = 0;
    block_handle first = live_block_add(&block, 1, 0);
    CHECK(live_block_exists(first) && live_block_may_exist(&block));
    end_all(&block);
    CHECK(!live_block_exists(first) && !live_block_may_exist(&block));
    block_handle second = live_block_add(&block, 1, 0);
    live_block_remove(first);
    CHECK(!live_block_exists(first) && live_block_exists(second));
    live_blocks_forget();
    CHECK(!live_block_exists(second) && !live_block_may_exist(&block));
}

static void test_a_full_bucket_refuses(void)
{
    const char block = 0;
    for (int i = 0; i < LIVE_BUCKET; i++) {
        CHECK(live_block_add(&block, 1, 0) != 0);
    }
    CHECK_EQ(live_block_add(&block, 1, 0), 0);
    end_all(&block);
    CHECK(!live_block_may_exist(&block));
}

static _Atomic block_handle latest;

/* All blocks share a bucket, and each thread also ends the handles of others, as a sampler does. */
static void *add_and_free(void *block)
{
    for (int i = 0; i < ROUNDS; i++) {
        block_handle handle = live_block_add(block, 1, 0);
        bool is_shared = i % 2 == 0;
        live_block_remove(atomic_exchange(&latest, is_shared ? handle : 0));
        CHECK(is_shared || handle == 0 || live_block_exists(handle));
        end_all(block);
        CHECK(!live_block_exists(handle));
    }
    return NULL;
}

static void test_threads_end_only_their_own_blocks(void)
{
    pthread_t threads[THREADS];
    uintptr_t block = 16;
    for (int i = 0; i < THREADS; i++) {
        for (block += 16; live_hash((void *)block) != 0; block += 16) {
        }
        CHECK_EQ(pthread_create(&threads[i], NULL, add_and_free, (void *)block), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    CHECK(!live_block_may_exist((void *)block));
}

typedef struct {
    alloc_listener listener;
    double bytes;
    double heard;
} total;

static void add_up(alloc_listener *listener, const sampled_block *block)
{
    total *sum = (total *)listener;
    sum->bytes += block->bytes;
    sum->heard++;
    live_block_remove(block->handle);
}

static void check_estimates(size_t size, bool is_displaced)
{
    total sums[] = {{.listener = {1024, add_up, 0}}, {.listener = {4096, add_up, 0}}};
    CHECK(listeners_add(&sums[0].listener) && listeners_add(&sums[1].listener));
    countdowns_set_interval(listeners_least_interval());
    size_t count = 20000 * (1 + (4096 / size));
    for (size_t i = 0; i < count; i++) {
        if (is_displaced && i % 3 == 0) {
            countdown_of(thread_pointer())->owner = 1;
        }
        uint64_t interval = countdown_skips(size) ? 0 : countdown_count(size);
        if (interval != 0) {
            listeners_notify(sums, size, interval, NULL, 0);
        }
    }
    for (total *sum = sums; sum < sums + 2; sum++) { /* a standard error is at most 0.71% */
        double chance = -expm1(-(double)size / (double)sum->listener.interval);
        CHECK(fabs((sum->bytes / (double)(count * size)) - 1) < 0.04);
        CHECK(fabs((sum->heard / (double)count / chance) - 1) < 0.04);
        CHECK(listeners_remove(&sum->listener, 0));
    }
    CHECK_EQ(listeners_least_interval(), 0);
}

static void test_estimates_are_unbiased_at_every_size_and_on_a_contested_countdown(void)
{
    for (size_t size = 200; size < 100000; size *= 4) {
        check_estimates(size, false);
        check_estimates(size, true);
    }
}

int main(void)
{
    RUN(test_a_ticket_is_not_revived_by_the_next_block_at_its_address);
    RUN(test_a_full_bucket_refuses);
    RUN(test_threads_end_only_their_own_blocks);
    RUN(test_estimates_are_unbiased_at_every_size_and_on_a_contested_countdown);
    return 0;
}
