#include "check.h"
#include "pages.h"
#include "random.h"

#include "base/snapshot.h"

#include <string.h>

enum {
    MAX_RANGES = 8192,
    MAX_BYTES = 4 << 20
};

static pages memory;
static snapshot *snap;

static const void *get(const void *address, size_t size, size_t ahead)
{
    return snapshot_get(snap, (uintptr_t)address, size, ahead);
}

static bool copies(const void *address, size_t size, size_t ahead)
{
    const void *copy = get(address, size, ahead);
    return copy != NULL && copy != address && memcmp(copy, address, size) == 0;
}

static void test_a_copy_stands_still_until_the_reset(void)
{
    uintptr_t words[2] = {1, 2};
    snapshot_reset(snap, false);
    CHECK(get(words, 8, sizeof words) != NULL);
    words[0] = 3;
    CHECK_EQ(snapshot_word(snap, (uintptr_t)words, 0), 1);
    snapshot_reset(snap, false);
    CHECK_EQ(snapshot_word(snap, (uintptr_t)words, 0), 3);
    CHECK_EQ(snapshot_word(snap, (uintptr_t)words, 8), 2);
}

static void test_implausible_requests_are_unreadable(void)
{
    snapshot_reset(snap, false);
    CHECK(get(NULL, 8, 0) == NULL);
    CHECK(get(memory.start + 4, 8, 0) == NULL);
    CHECK(get(memory.hole, 8, 0) == NULL);
    CHECK(get(memory.start, SIZE_MAX, 0) == NULL);
    CHECK(get(memory.start, MAX_BYTES + 1, 0) == NULL);
    CHECK(snapshot_get(snap, UINTPTR_MAX - 7, 16, 0) == NULL);
    CHECK_EQ(snapshot_word(snap, 1ULL << 55, 8), 0);
    CHECK(copies(memory.start, 8, SIZE_MAX));
}

static void test_reading_ahead_stops_at_the_end_of_the_page(void)
{
    snapshot_reset(snap, false);
    CHECK(copies(memory.hole - 64, 8, 1024));
    CHECK(copies(memory.hole - 64, 64, 0));
    CHECK_EQ(snapshot_late_reads(snap), 1);
}

static void test_a_long_failure_does_not_hide_a_short_object(void)
{
    snapshot_reset(snap, false);
    CHECK(get(memory.hole - 64, 72, 0) == NULL);
    CHECK(copies(memory.hole - 64, 64, 0));
}

static void test_deferred_misses_are_fetched_together_around_bad_ones(void)
{
    const void *const asked[] = {(void *)(1ULL << 55), memory.start,         memory.hole,
                                 memory.hole - 16,     (void *)(1ULL << 54), memory.start + 64};
    const bool readable[] = {false, true, false, true, false, true};
    snapshot_reset(snap, true);
    for (size_t i = 0; i < 6; i++) {
        CHECK(get(asked[i], 16, 0) == NULL);
    }
    CHECK_EQ(snapshot_deferrals(snap), 6);
    snapshot_fetch(snap);
    for (size_t i = 0; i < 6; i++) {
        CHECK_EQ(copies(asked[i], 16, 0), readable[i]);
    }
    CHECK_EQ(snapshot_deferrals(snap), 6);
}

static void test_a_reader_that_asks_for_little_and_then_too_much_gets_its_answer(void)
{
    snapshot_reset(snap, true);
    size_t deferrals;
    int rounds = 0;
    do {
        snapshot_fetch(snap);
        deferrals = snapshot_deferrals(snap);
        CHECK(get(memory.hole - 16, 16, 0) == NULL || get(memory.hole - 16, 64, 0) == NULL);
        CHECK(++rounds < 6);
    } while (snapshot_deferrals(snap) != deferrals);
}

static void test_a_replayed_plan_holds_what_was_used(void)
{
    for (size_t keep_unused = 0; keep_unused <= 1; keep_unused++) {
        read_plan plan = {0};
        snapshot_reset(snap, false);
        snapshot_want(snap, (uintptr_t)memory.start + 512, 16);
        CHECK(copies(memory.start + 256, 16, 0));
        CHECK(copies(memory.start, 16, 0));
        CHECK(copies(memory.start + 256, 64, 0));
        CHECK(get(memory.hole, 16, 0) == NULL);
        snapshot_save_plan(snap, &plan, keep_unused);
        CHECK_EQ(plan.count, 2 + keep_unused);
        CHECK_EQ(plan.ranges[0].address, memory.start + 256);

        memory.start[0]++;
        snapshot_replay(snap, &plan);
        CHECK(copies(memory.start, 16, 0));
        CHECK(copies(memory.start + 256, 64, 0));
        CHECK(copies(memory.start + 512, 16, 0));
        CHECK_EQ(snapshot_late_reads(snap), 1 - keep_unused);
        read_plan_free(&plan);
    }
}

static void test_a_plan_is_ordered_by_phase(void)
{
    read_plan plan = {0};
    snapshot_reset(snap, false);
    for (size_t phase = SNAPSHOT_PHASES; phase > 0; phase--) {
        snapshot_enter_phase(snap, phase - 1);
        CHECK(copies(memory.start + (64 * (phase - 1)), 16, 0));
    }
    snapshot_save_plan(snap, &plan, 0);
    CHECK_EQ(plan.count, SNAPSHOT_PHASES);
    for (size_t i = 0; i < plan.count; i++) {
        CHECK_EQ(plan.ranges[i].address, memory.start + (64 * i));
    }
    read_plan_free(&plan);
}

static void test_the_cap_on_ranges(void)
{
    snapshot_reset(snap, false);
    for (size_t i = 0; i < MAX_RANGES; i++) {
        snapshot_want(snap, (uintptr_t)memory.start + (8 * i), 8);
    }
    CHECK(!snapshot_is_full(snap));
    CHECK(get(memory.hole - 8, 8, 0) == NULL);
    CHECK(snapshot_is_full(snap));
    for (size_t i = 0; i < MAX_RANGES; i++) {
        CHECK(copies(memory.start + (8 * i), 8, 0));
    }
    snapshot_reset(snap, false);
    CHECK(!snapshot_is_full(snap));
}

static void test_the_cap_on_bytes(void)
{
    snapshot_reset(snap, false);
    CHECK(copies(memory.start, MAX_BYTES - 8, 0));
    CHECK(get(memory.hole - 16, 16, 0) == NULL);
    CHECK(snapshot_is_full(snap));
    CHECK(copies(memory.hole - 8, 8, 0));
}

static void test_any_mix_of_requests_gives_the_memory_or_nothing(void)
{
    uint64_t state = 1;
    for (size_t round = 0; round < 40; round++) {
        snapshot_reset(snap, round % 2);
        for (size_t i = 0; i < 300; i++) {
            const uint8_t *address = memory.hole + 64 - (64 * random_below(&state, 150));
            size_t size = 1 + random_below(&state, 3000);
            size_t ahead = random_below(&state, 6000);
            get(address, size, ahead);
            snapshot_fetch(snap);
            CHECK_EQ(copies(address, size, ahead), address + size <= memory.hole);
        }
    }
}

static void run_all(void)
{
    RUN(test_a_copy_stands_still_until_the_reset);
    RUN(test_implausible_requests_are_unreadable);
    RUN(test_reading_ahead_stops_at_the_end_of_the_page);
    RUN(test_a_long_failure_does_not_hide_a_short_object);
    RUN(test_deferred_misses_are_fetched_together_around_bad_ones);
    RUN(test_a_reader_that_asks_for_little_and_then_too_much_gets_its_answer);
    RUN(test_a_replayed_plan_holds_what_was_used);
    RUN(test_a_plan_is_ordered_by_phase);
    RUN(test_the_cap_on_ranges);
    RUN(test_the_cap_on_bytes);
    RUN(test_any_mix_of_requests_gives_the_memory_or_nothing);
}

int main(void)
{
    safe_reader reader;
    CHECK(safe_reader_open(&reader));
    snap = snapshot_new(&reader);
    CHECK(snap != NULL);
    memory = pages_map(2 * MAX_BYTES);
    for (; reader.method < READ_REFUSED; reader.method++) {
        safe_reader_recheck(&reader);
        run_all();
    }
    snapshot_free(snap);
    safe_reader_close(&reader);
    return 0;
}
