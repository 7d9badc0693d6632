/* Counts are exact and captures are few, also while a sampler ends rounds among many threads. */
#include "check.h"

#include "events/exception_counts.h"
#include "os/clock.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    BUDGET = 400,
    THREADS = 3,
    TYPES = 5,
    EACH = 60000,
};

static exception_counts *counts;
static _Atomic uint64_t totals[TYPES];
static _Atomic int threads_done;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    counter_ref counter;
    int type;
} last[EXCEPTION_COUNTERS];

static void end_round(void)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < EXCEPTION_COUNTERS; i++) {
        if (last[i].counter != 0) {
            totals[last[i].type] += exception_counts_take(counts, last[i].counter);
            last[i].counter = 0;
        }
    }
    pthread_mutex_unlock(&lock);
    exception_counts_next_round(counts);
}

/* Whether it was captured. */
static bool raise_one(int type, uint64_t path)
{
    counter_ref counter;
    uint32_t weight = exception_counts_add(counts, (uint64_t)type, path, &counter);
    if (weight != 0) {
        totals[type] += weight;
        pthread_mutex_lock(&lock);
        last[counter_index(counter)].counter = counter;
        last[counter_index(counter)].type = type;
        pthread_mutex_unlock(&lock);
    }
    return weight != 0;
}

static void begin(void)
{
    counts = exception_counts_new(BUDGET, 1);
    for (int type = 0; type < TYPES; type++) {
        totals[type] = 0;
    }
}

static void *raise_many(void *nothing)
{
    for (int i = 0; i < EACH; i++) {
        raise_one(i % TYPES, 1 + ((uint64_t)i % 3));
    }
    threads_done++;
    return nothing;
}

static void test_rounds_that_end_among_threads_lose_nothing(void)
{
    begin();
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        CHECK_EQ(pthread_create(&threads[i], NULL, raise_many, NULL), 0);
    }
    while (threads_done < THREADS) {
        end_round();
        clock_sleep_ns(200 * NS_PER_US);
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    }
    end_round();
    uint64_t total = 0;
    for (int type = 0; type < TYPES; type++) {
        total += totals[type];
    }
    CHECK_EQ(total, THREADS * EACH);
    exception_counts_free(counts);
}

static void test_a_round_has_a_bounded_number_of_captures(void)
{
    for (uint64_t paths = 1; paths <= 100000; paths *= 10) {
        begin();
        int captures = 0;
        for (uint64_t i = 0; i < 200000; i++) {
            captures += raise_one((int)(i % TYPES), 1 + (i / TYPES % paths));
        }
        CHECK(captures > BUDGET / 2 && captures <= 2 * (BUDGET + (BUDGET / 2)));
        end_round();
        for (int type = 0; type < TYPES; type++) {
            CHECK_EQ(totals[type], 200000 / TYPES);
        }
        exception_counts_free(counts);
    }
}

#ifndef __SANITIZE_THREAD__ /* it has one thread, and would take long */
static void test_a_count_that_fills_its_field_is_captured(void)
{
    counts = exception_counts_new(1, 1);
    counter_ref counter;
    CHECK_EQ(exception_counts_add(counts, 1, 1, &counter), 1);
    uint32_t added = 1;
    uint32_t weight;
    while ((weight = exception_counts_add(counts, 1, 1, &counter)) == 0) {
        CHECK(++added < 1 << 24);
    }
    CHECK_EQ(weight, added);
    CHECK_EQ(exception_counts_add(counts, 1, 1, &counter), 0);
    CHECK_EQ(exception_counts_peek(counts, counter), 1);
    exception_counts_retry(counts, counter);
    CHECK_EQ(exception_counts_add(counts, 1, 1, &counter), 2);
    exception_counts_free(counts);
}
#endif

int main(void)
{
    RUN(test_rounds_that_end_among_threads_lose_nothing);
    RUN(test_a_round_has_a_bounded_number_of_captures);
#ifndef __SANITIZE_THREAD__
    RUN(test_a_count_that_fills_its_field_is_captured);
#endif
    return 0;
}
