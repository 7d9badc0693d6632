#include "labelled.h"

#include "base/hash.h"
#include "profile/window_merge.h"

#define MS INT64_C(1000000)
#define START_NS INT64_C(1700000000000000000)

enum {
    REQUESTS = 12000,
    PERIODS = 4,
    STALL_EVERY = 500,
    REQUEST_MS = 10, /* one after another: each runs for a millisecond, and then awaits */
};

static const char *const ENDPOINTS[PERIODS] = {"/a", "/b", "/c", "/d"};

typedef struct {
    bool timeline;
    bool has_markers;
    bool has_request_ids; /* as the application's own label */
    bool always_stalls;
    bool copies; /* goes on with a copy, now and then, as a checkpoint would */
} workload;

static window_caps small_caps(void)
{
    window_caps caps = WINDOW_DEFAULT_CAPS;
    caps.label_sets.count = caps.label_strings.count = caps.stacks.count = 2048;
    caps.summed_rows = caps.timeline_rows = 2048;
    return caps;
}

static int period_of(int64_t request)
{
    return (int)((request - 1) * PERIODS / REQUESTS);
}

static int64_t start_of(int64_t request)
{
    return START_NS + (request * REQUEST_MS * MS);
}

static labels_id request_labels(window *win, workload load, int64_t n, const char *state)
{
    char id[32];
    snprintf(id, sizeof id, "%ld", (long)n);
    labels_id labels = with_text(win, LABELS_NONE, LABEL_THREAD_STATE, state);
    labels = with_number(win, labels, LABEL_TASK_ID, n);
    labels = with_text(win, labels, "tenant", "acme");
    labels = load.has_request_ids ? with_text(win, labels, "request", id) : labels;
    return with_span(win, labels, n, ENDPOINTS[period_of(n)]);
}

static void add_request(window *win, workload load, int64_t n)
{
    char name[32];
    snprintf(name, sizeof name, "Task-%ld", (long)n);
    frame_id frames[2] = {window_frame(win, &(frame_info){.name = TEXT("handle")})};
    if (load.has_markers) {
        frames[1] =
            window_frame(win, &(frame_info){.name = text_of(name), .file = MARKER_TASK_FILE});
    }
    stack_id stack = window_stack(win, frames, 1 + load.has_markers);
    labels_id running = request_labels(win, load, n, "running");
    if (n % STALL_EVERY == 0 || load.always_stalls) {
        running = with_number(win, running, LABEL_LOOP_STALL, ((n - 1) / STALL_EVERY) + 1);
    }
    window_add(win, GROUP_TIME, &(sample){stack, running, {n, 1, MS, 1}, start_of(n) + MS, 0});
    window_add(win, GROUP_TIME,
               &(sample){stack,
                         request_labels(win, load, n, "awaiting"),
                         {0, 0, (REQUEST_MS - 1) * MS, 1},
                         start_of(n + 1),
                         0});
    window_add(win, GROUP_MEMORY, &(sample){stack, running, {n}, 0, 0});
    window_count_request(win, text_of(ENDPOINTS[period_of(n)]), (measured_request){0});
}

static window *merged(window *whole)
{
    while (window_merge_step(whole)) {
    }
    return whole;
}

static window *serve(workload load)
{
    window_caps caps = small_caps();
    window *part = window_new_capped(load.timeline, &caps);
    window *whole = window_new_whole(part);
    for (int64_t n = 1; n <= REQUESTS; n++) {
        add_request(part, load, n);
        if (window_fullness_of(part) != WINDOW_HAS_ROOM) {
            CHECK_EQ(window_lost_in_all(part), 0);
            window_append(whole, part);
            part = window_new_capped(load.timeline, &caps);
            CHECK(window_bytes(whole) < 2 << 20);
        }
        if (n % 100 == 0) {
            window_merge_step(whole);
        }
        if (n % 300 == 0 && load.copies) {
            window *copy = window_copy(whole);
            window_free(whole);
            whole = copy;
        }
    }
    window_append(whole, part);
    return merged(whole);
}

static void check_even(const int counts[PERIODS])
{
    for (int period = 0; period < PERIODS; period++) {
        CHECK(counts[period] >= 10 && counts[period] < 2 * counts[(period + 1) % PERIODS]);
    }
}

static void check_totals(const window *win)
{
    int64_t sums[PERIODS][SAMPLE_TYPE_COUNT] = {0};
    for (size_t i = 0; i < window_row_count(win); i++) {
        sample_row row = window_row_at(win, i);
        CHECK(has_text(win, row.labels, "tenant", "acme"));
        for (int period = 0; period < PERIODS; period++) {
            bool is_its = has_text(win, row.labels, LABEL_ENDPOINT, ENDPOINTS[period]);
            for (int type = 0; is_its && type < SAMPLE_TYPE_COUNT; type++) {
                sums[period][type] += row.values[type];
            }
        }
    }
    const int64_t each = REQUESTS / PERIODS;
    for (int period = 0; period < PERIODS; period++) {
        int64_t numbers = (period * each * each) + (each * (each + 1) / 2);
        CHECK_EQ(sums[period][TYPE_CPU_TIME], numbers);
        CHECK_EQ(sums[period][TYPE_ALLOC_SPACE], numbers);
        CHECK_EQ(sums[period][TYPE_WALL_TIME], each * REQUEST_MS * MS);
        CHECK_EQ(latencies_at(window_requests(win), (uint32_t)period, &(text){0})->count, each);
    }
    window_losses lost = window_lost(win);
    CHECK(lost.identities > 0 && lost.labels == 0 && lost.stacks == 0);
}

static void check_identities(const window *win, workload load)
{
    static int64_t wall_of[REQUESTS + 1];
    memset(wall_of, 0, sizeof wall_of);
    int stalls = 0;
    for (size_t i = 0; i < window_time_row_count(win); i++) {
        sample_row row = window_row_at(win, i);
        int64_t n = number_of(win, row.labels, LABEL_TASK_ID);
        CHECK_EQ(number_of(win, row.labels, LABEL_SPAN_ID), n);
        CHECK(has_text(win, row.labels, LABEL_OVERFLOW, n != 0 ? "" : "identity"));
        CHECK_EQ(has_text(win, row.labels, "request", ""), n == 0 || !load.has_request_ids);
        if (load.has_markers) {
            frame_id root = window_stack_at(win, row.stack, &(size_t){0})[1];
            CHECK_EQ(text_starts_with(window_frame_info(win, root).name, TEXT("Task-")), n != 0);
        }
        if (number_of(win, row.labels, LABEL_LOOP_STALL) != 0) {
            CHECK(n != 0 && (row.end_unix_ns != 0) == load.timeline);
            stalls++;
        }
        wall_of[n] += row.values[TYPE_WALL_TIME];
    }
    CHECK_EQ(stalls, REQUESTS / STALL_EVERY);
    int named[PERIODS] = {0};
    for (int64_t n = 1; n <= REQUESTS; n++) {
        if (wall_of[n] != 0 && n % STALL_EVERY != 0) {
            CHECK_EQ(wall_of[n], REQUEST_MS * MS);
            named[period_of(n)]++;
        }
    }
    check_even(named);
}

/* A running sample's CPU is the number of its request, which says when it happened. */
static void check_timeline(const window *win, workload load)
{
    int running[PERIODS] = {0};
    int awaiting[PERIODS] = {0};
    for (size_t i = 0; i < window_row_count(win); i++) {
        sample_row row = window_row_at(win, i);
        int64_t n = row.values[TYPE_CPU_TIME];
        if (row.end_unix_ns != 0 && n != 0) {
            CHECK(row.end_unix_ns == start_of(n) + MS && row.values[TYPE_WALL_TIME] == MS);
            running[period_of(n)]++;
        } else if (row.end_unix_ns != 0) {
            n = number_of(win, row.labels, LABEL_TASK_ID);
            CHECK_EQ(row.end_unix_ns, start_of(n + 1));
            CHECK_EQ(row.values[TYPE_WALL_TIME], (REQUEST_MS - 1) * MS);
            awaiting[period_of(n)]++;
        }
    }
    check_even(running);
    if (!load.always_stalls) {
        check_even(awaiting);
    }
}

static void test_a_long_window_keeps_groups_and_thins_the_rest_evenly(void)
{
    const workload loads[] = {
        {.timeline = true},
        {.timeline = false},
        {.timeline = true, .has_markers = true},
        {.timeline = true, .has_request_ids = true},
        {.timeline = true, .copies = true},
    };
    for (size_t i = 0; i < sizeof loads / sizeof *loads; i++) {
        window *win = serve(loads[i]);
        check_totals(win);
        check_identities(win, loads[i]);
        if (loads[i].timeline) {
            check_timeline(win, loads[i]);
        }
        window_free(win);
    }
}

static void test_a_loop_that_only_stalls_keeps_every_stall(void)
{
    workload load = {.timeline = true, .always_stalls = true};
    window *win = serve(load);
    check_totals(win);
    check_timeline(win, load);
    int64_t lengths[(REQUESTS / STALL_EVERY) + 1] = {0};
    for (size_t i = 0; i < window_row_count(win); i++) {
        sample_row row = window_row_at(win, i);
        lengths[number_of(win, row.labels, LABEL_LOOP_STALL)] += row.values[TYPE_WALL_TIME];
    }
    for (int stall = 1; stall <= REQUESTS / STALL_EVERY; stall++) {
        CHECK_EQ(lengths[stall], STALL_EVERY * MS);
    }
    window_free(win);
}

static void test_parts_that_fit_lose_nothing_and_take_a_late_name(void)
{
    workload load = {.timeline = true};
    window *part = window_new(true);
    window *whole = window_new_whole(part);
    add_request(part, load, 1);
    window_append(whole, part);
    window_finish_endpoint(whole, OWNER_ROOT_SPAN, 1, TEXT("/late"));
    part = window_new(true);
    add_request(part, load, 2);
    window_close(part, &(window_summary){.ticks = 7});
    window_append(whole, part);
    CHECK_EQ(window_unmerged_rows(whole), 6);

    CHECK_EQ(window_row_count(merged(whole)), 6);
    CHECK_EQ(window_lost_in_all(whole), 0);
    CHECK_EQ(window_summary_of(whole)->ticks, 7);
    CHECK(has_text(whole, window_row_at(whole, 0).labels, LABEL_ENDPOINT, "/late"));
    CHECK(has_text(whole, window_row_at(whole, 2).labels, LABEL_ENDPOINT, "/a"));
    window_free(whole);
}

static void test_estimates_stay_nameless_and_are_no_loss(void)
{
    window *part = window_new(true);
    window *whole = window_new_whole(part);
    for (int64_t n = 1; n <= 10; n++) {
        labels_id labels = request_labels(part, (workload){0}, n, "awaiting");
        window_add(part, GROUP_TIME,
                   &(sample){.labels = labels | LABELS_WITHOUT_TASK | LABELS_WITHOUT_SPAN});
    }
    window_append(whole, part);
    CHECK_EQ(window_row_count(merged(whole)), 1);
    labels_id labels = window_row_at(whole, 0).labels;
    CHECK_EQ(number_of(whole, labels, LABEL_TASK_ID) + number_of(whole, labels, LABEL_SPAN_ID), 0);
    CHECK(has_text(whole, labels, LABEL_ENDPOINT, "/a"));
    CHECK_EQ(window_lost_in_all(whole), 0);
    window_free(whole);
}

static void test_the_labels_of_idle_tasks_do_not_end_a_part(void)
{
    window_caps caps = small_caps();
    window *part = window_new_capped(true, &caps);
    for (int64_t n = 1; n <= 1500; n++) {
        with_number(part, LABELS_NONE, LABEL_TASK_ID, n);
    }
    CHECK_EQ(window_fullness_of(part), WINDOW_HAS_ROOM);
    window_free(part);
}

static void test_totals_hold_at_any_caps(void)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        uint64_t random = seed << 32;
        window_caps caps = {.timeline_rows = seed % 50, .summed_rows = seed % 97};
        intern_cap *tables[] = {&caps.names, &caps.frames, &caps.stacks, &caps.label_strings,
                                &caps.label_sets};
        for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
            *tables[i] =
                (intern_cap){4 + (random_next(&random) % 100), 32 + (random_next(&random) % 3000)};
        }
        workload load = {seed & 1, seed & 2, seed & 4, seed & 8, false};
        window *part = window_new_capped(load.timeline, &caps);
        window *whole = window_new_whole(part);
        for (int64_t n = 1; n <= 200; n++) {
            add_request(part, load, n);
            if (random_next(&random) % 20 == 0) {
                window_append(whole, part);
                part = window_new_capped(load.timeline, &caps);
            }
        }
        window_append(whole, part);
        int64_t cpu = 0;
        for (size_t i = 0; i < window_row_count(merged(whole)); i++) {
            cpu += window_row_at(whole, i).values[TYPE_CPU_TIME];
        }
        CHECK_EQ(cpu, 200 * 201 / 2);
        window_free(whole);
    }
}

int main(void)
{
    RUN(test_a_long_window_keeps_groups_and_thins_the_rest_evenly);
    RUN(test_a_loop_that_only_stalls_keeps_every_stall);
    RUN(test_parts_that_fit_lose_nothing_and_take_a_late_name);
    RUN(test_estimates_stay_nameless_and_are_no_loss);
    RUN(test_the_labels_of_idle_tasks_do_not_end_a_part);
    RUN(test_totals_hold_at_any_caps);
    return 0;
}
