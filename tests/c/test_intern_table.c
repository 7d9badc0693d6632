#include "check.h"

#include "base/hash.h"
#include "base/intern_table.h"

static const intern_cap ROOMY = {UINT32_MAX, UINT32_MAX};

/* Distinct for each n, and from 4 to 40 bytes long. */
static size_t make_key(uint32_t n, uint8_t key[40])
{
    memset(key, (int)(n % 3), 40);
    memcpy(key, &n, sizeof n);
    return sizeof n + (n % 37);
}

static void test_agrees_with_a_plain_array_at_any_cap(void)
{
    enum {
        KEYS = 3000
    };
    for (uint64_t seed = 0; seed < 20; seed++) {
        uint64_t random = seed << 32;
        intern_cap cap = {random_next(&random) % KEYS, random_next(&random) % (KEYS * 30)};
        intern_table table = {0};
        uint32_t expected[KEYS];
        memset(expected, 0xFF, sizeof expected);
        uint32_t count = 0;
        size_t bytes = 0;
        for (int i = 0; i < 3 * KEYS; i++) {
            uint32_t n = random_next(&random) % KEYS;
            uint8_t key[40];
            size_t size = make_key(n, key);
            if (expected[n] == INTERN_FULL && count < cap.count && bytes + size <= cap.bytes) {
                expected[n] = count++;
                bytes += size;
            }
            CHECK_EQ(intern_table_add(&table, key, size, cap), expected[n]);
        }
        CHECK_EQ(table.count, count);
        intern_table_free(&table);
    }
}

/* With this many keys some share all 32 bits of their hash, and every buffer has been remapped. */
static void test_keys_survive_growth_and_equal_hashes(void)
{
    enum {
        KEYS = 200000
    };
    intern_table table = {0};
    uint8_t key[40];
    for (uint32_t n = 0; n < KEYS; n++) {
        CHECK_EQ(intern_table_add(&table, key, make_key(n, key), ROOMY), n);
    }
    for (uint32_t n = 0; n < KEYS; n++) {
        size_t size;
        const void *stored = intern_table_key(&table, n, &size);
        CHECK_EQ(size, make_key(n, key));
        CHECK(memcmp(stored, key, size) == 0);
    }
    intern_table_free(&table);
}

static void test_the_empty_key_is_a_key(void)
{
    intern_table table = {0};
    CHECK_EQ(intern_table_add(&table, NULL, 0, ROOMY), 0);
    CHECK_EQ(intern_table_add(&table, "", 1, ROOMY), 1);
    CHECK_EQ(intern_table_add(&table, "", 0, ROOMY), 0);
    intern_table_free(&table);
}

static void test_an_impossible_reservation_leaves_a_buffer_whole(void)
{
    buffer buf = {0};
    CHECK(buffer_append(&buf, "abc", 3));
    CHECK(!buffer_reserve(&buf, SIZE_MAX));
    CHECK(!buffer_reserve(&buf, SIZE_MAX / 4));
    CHECK(buf.size == 3 && memcmp(buf.bytes, "abc", 3) == 0);
    buffer_free(&buf);
}

int main(void)
{
    RUN(test_agrees_with_a_plain_array_at_any_cap);
    RUN(test_keys_survive_growth_and_equal_hashes);
    RUN(test_the_empty_key_is_a_key);
    RUN(test_an_impossible_reservation_leaves_a_buffer_whole);
    return 0;
}
