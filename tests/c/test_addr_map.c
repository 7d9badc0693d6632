#include "check.h"
#include "random.h"

#include "base/addr_map.h"

#include <string.h>

enum {
    MOST_KEYS = 600
};

static void test_all_zeros_is_an_empty_map(void)
{
    addr_map map = {0};
    CHECK(addr_map_get(&map, 8) == NULL);
    addr_map_remove(&map, 8);
    addr_map_clear(&map);
    CHECK_EQ(map.count, 0);
    addr_map_free(&map);
}

static void test_zero_is_never_a_key(void)
{
    addr_map map = {0};
    CHECK(addr_map_put(&map, 8, &map));
    CHECK(!addr_map_put(&map, 0, &map));
    CHECK(addr_map_get(&map, 0) == NULL);
    addr_map_remove(&map, 0);
    CHECK_EQ(map.count, 1);
    addr_map_free(&map);
}

static void check_agreement(const addr_map *map, void *const *model, const uint64_t *keys,
                            size_t count)
{
    size_t present = 0;
    for (size_t i = 0; i < count; i++) {
        CHECK(addr_map_get(map, keys[i]) == model[i]);
        present += model[i] != NULL;
    }
    CHECK_EQ(map->count, present);
}

/* Few keys keep the table small, where runs of collisions wrap around its end. */
static void test_agrees_with_an_array(void)
{
    for (uint64_t seed = 1; seed <= 120; seed++) {
        uint64_t state = seed;
        size_t count = 1 + random_below(&state, seed % 4 == 0 ? MOST_KEYS : 16);
        unsigned alignment = (unsigned)random_below(&state, 20);
        uint64_t keys[MOST_KEYS];
        void *model[MOST_KEYS] = {0};
        for (size_t i = 0; i < count; i++) {
            keys[i] = ((random_next(&state) * MOST_KEYS) + i + 1) << alignment;
        }
        addr_map map = {0};
        for (uintptr_t step = 1; step <= 1500; step++) {
            size_t i = random_below(&state, count);
            uint64_t choice = random_below(&state, 1000);
            if (choice == 0) {
                addr_map_clear(&map);
                memset((void *)model, 0, sizeof model);
            } else if (choice < 600) {
                model[i] = (void *)step;
                CHECK(addr_map_put(&map, keys[i], model[i]));
            } else {
                model[i] = NULL;
                addr_map_remove(&map, keys[i]);
            }
            if (count <= 16 || step % 50 == 0) {
                check_agreement(&map, model, keys, count);
            }
        }
        addr_map_free(&map);
    }
}

static void test_endless_churn_does_not_grow_it(void)
{
    addr_map map = {0};
    for (uint64_t n = 1; n < 100000; n++) {
        CHECK(addr_map_put(&map, (n + 10) * 16, &map));
        addr_map_remove(&map, n * 16);
    }
    CHECK_EQ(map.count, 10);
    CHECK(map.capacity <= 64);
    addr_map_free(&map);
}

int main(void)
{
    RUN(test_all_zeros_is_an_empty_map);
    RUN(test_zero_is_never_a_key);
    RUN(test_agrees_with_an_array);
    RUN(test_endless_churn_does_not_grow_it);
    return 0;
}
