/* What a window keeps of its requests: their endpoints, their latencies, and the slowest whole. */
#include "labelled.h"
#include "random.h"

#include "profile/window_import.h"
#include "profile/window_merge.h"

#include <stdlib.h>

#define MS INT64_C(1000000)

enum {
    REQUESTS = 20000
};

static int slowest_first(const void *a, const void *b)
{
    return (*(const int64_t *)a < *(const int64_t *)b) -
           (*(const int64_t *)a > *(const int64_t *)b);
}

static int64_t lower_edge(uint32_t index)
{
    return index < 64 ? index : (int64_t)(32 + (index % 32)) << ((index / 32) - 1);
}

static void check_against(const latencies *all, const int64_t *sorted, size_t count)
{
    const endpoint_latency *at = latencies_at(all, 0, &(text){0});
    size_t left = count;
    int64_t total = 0;
    for (size_t i = 0; i < BUFFER_COUNT(at->buckets, latency_bucket); i++) {
        latency_bucket bucket = BUFFER_ITEMS(at->buckets, latency_bucket)[i];
        for (uint32_t k = 0; k < bucket.count; k++) {
            int64_t duration = sorted[--left];
            CHECK(lower_edge(bucket.index) <= duration && duration < lower_edge(bucket.index + 1));
            total += duration;
        }
    }
    CHECK(left == 0 && at->count == count && at->total_ns == total);
    size_t due = count < 10 ? count : count < 500 ? 10 : count < 12800 ? count / 50 : 256;
    CHECK_EQ(latency_listed(at), due);
    for (size_t i = 0; i < due; i++) {
        CHECK_EQ(BUFFER_ITEMS(at->slowest, measured_request)[i].duration_ns, sorted[i]);
    }
}

static void test_the_figures_are_those_of_a_sorted_list_however_it_was_split(void)
{
    static int64_t durations[REQUESTS];
    uint64_t random = 1;
    for (size_t count = 1; count <= REQUESTS; count = (count * 3) + 2) {
        latencies at_once = {0};
        latencies parts[3] = {0};
        for (size_t i = 0; i < count; i++) {
            durations[i] = (int64_t)(random_next(&random) << 14 >> random_below(&random, 46));
            measured_request request = {i + 1, 0, durations[i]};
            CHECK_EQ(latencies_add(&at_once, TEXT("GET /"), request), 0);
            CHECK_EQ(latencies_add(&parts[random_below(&random, 3)], TEXT("GET /"), request), 0);
        }
        CHECK_EQ(latencies_add_all(parts, &parts[1]) + latencies_add_all(parts, &parts[2]), 0);
        qsort(durations, count, sizeof *durations, slowest_first);
        check_against(&at_once, durations, count);
        check_against(parts, durations, count);
        latencies_free(&at_once);
        for (int i = 0; i < 3; i++) {
            latencies_free(&parts[i]);
        }
    }
}

static void test_requests_beyond_the_cap_on_endpoints_are_counted_as_lost(void)
{
    window *win = window_new(true);
    for (int i = 0; i < 5000; i++) {
        window_count_request(win, (text){(const char *)&i, sizeof i}, (measured_request){0});
    }
    CHECK_EQ(latencies_count(window_requests(win)), 4096);
    CHECK_EQ(window_lost(win).labels, 5000 - 4096);
    window_free(win);
}

static labels_id of_request(window *win, uint64_t id, const char *endpoint)
{
    window_name_endpoint(win, OWNER_REQUEST, id, text_of(endpoint));
    return with_number(win, with_text(win, LABELS_NONE, LABEL_THREAD_STATE, "awaiting"),
                       LABEL_REQUEST_ID, (int64_t)id);
}

static void test_the_last_name_reaches_earlier_samples_and_a_tracers_wins(void)
{
    window *win = window_new(true);
    labels_id early = of_request(win, 7, "");
    CHECK(has_text(win, early, LABEL_ENDPOINT, ""));

    window *next = window_new(true);
    window_importer importer = {0};
    labels_id moved = window_import_labels(&importer, next, win, early);
    window_finish_endpoint(next, OWNER_REQUEST, 7, TEXT("moved"));
    CHECK(has_text(next, moved, LABEL_ENDPOINT, "moved"));

    of_request(win, 7, "routed");
    CHECK(has_text(win, early | LABELS_WITHOUT_SPAN, LABEL_ENDPOINT, "routed"));
    CHECK_EQ(number_of(win, early | LABELS_WITHOUT_SPAN, LABEL_REQUEST_ID), 0);

    /* The two kinds of id do not collide. */
    labels_id traced = with_span(win, early, 7, "traced");
    CHECK(has_text(win, traced, LABEL_ENDPOINT, "traced"));
    CHECK(has_text(win, early, LABEL_ENDPOINT, "routed"));

    window_finish_endpoint(win, OWNER_REQUEST, 7, TEXT("last"));
    of_request(win, 7, "routed"); /* a job that has outlived it */
    CHECK(has_text(win, early, LABEL_ENDPOINT, "last"));
    window_importer_reset(&importer);
    window_free(next);
    window_free(win);
}

enum {
    SLOW_EVERY = 1000,
    ROWS_OF_A_SLOW_ONE = 8,
    ENDLESS = REQUESTS + 1, /* it never ends */
};

static void add_wait(window *part, uint64_t id, int64_t end_ms)
{
    window_add(part, GROUP_TIME,
               &(sample){.stack = marker_stack(part, TEXT("wait")),
                         .labels = of_request(part, id, "GET /"),
                         .values[VALUE_WALL_TIME] = MS,
                         .end_unix_ns = end_ms * MS});
}

static void test_the_slowest_keep_every_id_and_timestamp_while_the_rest_are_thinned(void)
{
    window_caps caps = WINDOW_DEFAULT_CAPS;
    caps.label_sets.count = caps.summed_rows = caps.timeline_rows = 2048;
    window *part = window_new_capped(true, &caps);
    window *whole = window_new_whole(part);
    uint64_t random = 2;
    for (uint64_t id = 1; id <= REQUESTS; id++) {
        bool is_slow = id % SLOW_EVERY == 0;
        for (int64_t row = 0; row < (is_slow ? ROWS_OF_A_SLOW_ONE : 1); row++) {
            add_wait(part, id, ((int64_t)id * 10) + row);
        }
        if (is_slow) {
            add_wait(part, ENDLESS, (int64_t)id * 10);
        }
        window_finish_endpoint(part, OWNER_REQUEST, id, TEXT("GET /"));
        int64_t took_ns = is_slow ? 8 * MS : (int64_t)random_below(&random, MS);
        window_count_request(whole, TEXT("GET /"), (measured_request){id, 0, took_ns});
        if (window_fullness_of(part) != WINDOW_HAS_ROOM) {
            window_append(whole, part);
            part = window_new_capped(true, &caps);
        }
    }
    window_append(whole, part);
    while (window_merge_step(whole)) {
    }
    int slow = 0;
    int endless = 0;
    int others = 0;
    for (size_t i = 0; i < window_row_count(whole); i++) {
        sample_row row = window_row_at(whole, i);
        int64_t id = row.end_unix_ns != 0 ? number_of(whole, row.labels, LABEL_REQUEST_ID) : 0;
        CHECK(has_text(whole, row.labels, LABEL_ENDPOINT, "GET /"));
        *(id == ENDLESS ? &endless : id != 0 && id % SLOW_EVERY == 0 ? &slow : &others) += 1;
    }
    CHECK_EQ(slow, REQUESTS / SLOW_EVERY * ROWS_OF_A_SLOW_ONE);
    CHECK_EQ(endless, REQUESTS / SLOW_EVERY);
    CHECK(others < REQUESTS / 4);
    CHECK_EQ(latencies_at(window_requests(whole), 0, &(text){0})->count, REQUESTS);
    window_free(whole);
}

int main(void)
{
    RUN(test_the_figures_are_those_of_a_sorted_list_however_it_was_split);
    RUN(test_requests_beyond_the_cap_on_endpoints_are_counted_as_lost);
    RUN(test_the_last_name_reaches_earlier_samples_and_a_tracers_wins);
    RUN(test_the_slowest_keep_every_id_and_timestamp_while_the_rest_are_thinned);
    return 0;
}
