/* The real heap, which the other units replace with malloc(). */
#undef PRIVATE_HEAP_USES_MALLOC
#include "base/private_heap.c" /* NOLINT(bugprone-suspicious-include) */

#include "check.h"
#include "random.h"

#include <pthread.h>

enum {
    THREADS = 4,
    HELD = 64,
    ROUNDS = 20000,
};

static void test_every_size_has_a_class_that_fits_it_closely(void)
{
    for (size_t size = sizeof(header); size <= LARGEST_BYTES; size++) {
        size_t bytes = size;
        _Atomic uint64_t *list = list_for(&bytes);
        CHECK(list >= free_lists && list < free_lists + CLASSES);
        CHECK(bytes >= size && bytes <= size + (size / 4) + 16 && bytes % 16 == 0);
        size_t again = bytes;
        CHECK(list_for(&again) == list && again == bytes);
    }
}

static void test_impossible_sizes_fail(void)
{
    CHECK(private_malloc(SIZE_MAX) == NULL);
    CHECK(private_malloc(SIZE_MAX / 4) == NULL);
    CHECK(private_calloc(SIZE_MAX / 2, 4) == NULL);
}

static bool is_filled(const uint8_t *block, size_t size, uint8_t value)
{
    return size == 0 || (block[0] == value && memcmp(block, block + 1, size - 1) == 0);
}

/* A block that two threads were given at once would not keep its bytes. */
static void *churn(void *seed)
{
    uint64_t state = *(uint64_t *)seed;
    uint8_t mark = (uint8_t)state;
    uint8_t *blocks[HELD] = {0};
    size_t sizes[HELD] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        size_t i = random_below(&state, HELD);
        size_t size = random_below(&state, round % 100 == 0 ? 3 * LARGEST_BYTES : 100);
        CHECK(is_filled(blocks[i], sizes[i], mark));
        if (random_below(&state, 2) == 0) {
            blocks[i] = private_realloc(blocks[i], size);
            CHECK(is_filled(blocks[i], size < sizes[i] ? size : sizes[i], mark));
        } else {
            private_free(blocks[i]);
            blocks[i] = private_calloc(1, size);
            CHECK(is_filled(blocks[i], size, 0));
        }
        CHECK(blocks[i] != NULL && (uintptr_t)blocks[i] % 16 == 0);
        sizes[i] = size;
        memset(blocks[i], mark, size);
    }
    for (size_t i = 0; i < HELD; i++) {
        private_free(blocks[i]);
    }
    return NULL;
}

static void test_threads_never_share_a_block(void)
{
    pthread_t threads[THREADS];
    uint64_t seeds[THREADS];
    for (int i = 0; i < THREADS; i++) {
        seeds[i] = (uint64_t)i + 1;
        CHECK_EQ(pthread_create(&threads[i], NULL, churn, &seeds[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    }
}

static void test_the_sanitizer_allows_just_the_bytes_of_a_live_block(void)
{
    const size_t sizes[] = {1, 15, 16, 48, 1000, LARGEST_BYTES - 16, 3 * LARGEST_BYTES};
    for (size_t i = 0; IS_CHECKED && i < sizeof sizes / sizeof *sizes; i++) {
        char *block = private_malloc(sizes[i]);
        CHECK(FIRST_POISONED(block - 1, 1) == block - 1);
        CHECK(FIRST_POISONED(block, sizes[i] + 1) == block + sizes[i]);
        char *moved = private_realloc(block, 1);
        CHECK(FIRST_POISONED(moved, 2) == moved + 1);
        private_free(moved);
        char *next = private_malloc(1);
        CHECK(FIRST_POISONED(moved, 1) == moved);
        private_free(next);
    }
}

int main(void)
{
    RUN(test_every_size_has_a_class_that_fits_it_closely);
    RUN(test_impossible_sizes_fail);
    RUN(test_threads_never_share_a_block);
    RUN(test_the_sanitizer_allows_just_the_bytes_of_a_live_block);
    return 0;
}
