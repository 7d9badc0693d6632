#include "labelled.h"

#include "base/hash.h"
#include "profile/window_read.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool out_of_memory;

/* Stands in for the C library's, so that a test can refuse the tables their pages. TSan calls it
 * while it sets itself up, before instrumented code can run. */
__attribute__((no_sanitize("thread"))) void *mmap(void *addr, size_t len, int prot, int flags,
                                                  int fd, off_t offset)
{
    if (out_of_memory) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    return (void *)syscall(SYS_mmap, addr, len, (long)prot, (long)flags, (long)fd, offset);
}

static stack_id stack_of(window *win, uint32_t n, size_t depth)
{
    char name[32];
    snprintf(name, sizeof name, "function_number_%u", n);
    frame_id frames[32];
    frames[0] = window_frame(win, &(frame_info){.name = text_of(name), .file = TEXT("a.py")});
    for (size_t i = 1; i < depth; i++) {
        frames[i] = frames[0];
    }
    return window_stack(win, frames, depth);
}

static labels_id thread_labels(window *win, int64_t id)
{
    return window_labels(win, LABELS_NONE, &(label){.key = TEXT("thread id"), .number = id}, 1);
}

static labels_id task_labels(window *win, labels_id thread, uint32_t n)
{
    char name[32];
    snprintf(name, sizeof name, "Task-%u", n);
    const label labels[] = {{.key = TEXT("task id"), .number = n},
                            {.key = TEXT("task name"), .string = text_of(name)}};
    return window_labels(win, thread, labels, 2);
}

/* Each kind of value is a fixed multiple of the task's number, so a sum betrays any stray part. */
static void fill_and_check(window *win, uint64_t *random, int samples, uint32_t variety)
{
    int64_t total = 0;
    for (int i = 0; i < samples; i++) {
        uint32_t task = 1 + (random_next(random) % variety);
        window_add(win, GROUP_TIME,
                   &(sample){
                       .stack = stack_of(win, random_next(random) % variety, 1 + (i % 4)),
                       .labels = task_labels(win, thread_labels(win, task % 5), task),
                       .values = {task, 1, 3 * (int64_t)task, 2},
                       .end_unix_ns = i % 7,
                   });
        total += task;
    }
    int64_t seen[VALUES_PER_SAMPLE] = {0};
    for (size_t i = 0; i < window_row_count(win); i++) {
        sample_row s = window_row_at(win, i);
        for (int kind = 0; kind < VALUES_PER_SAMPLE; kind++) {
            seen[kind] += s.values[kind];
        }
        stored_label found = {0};
        if (find_label(win, s.labels, "task id", &found)) {
            CHECK_EQ(s.values[VALUE_CPU_TIME], found.number * s.values[VALUE_CPU_SAMPLES]);
        } else {
            CHECK(find_label(win, s.labels, "overflow", &found));
        }
    }
    CHECK_EQ(seen[VALUE_CPU_TIME], total);
    CHECK_EQ(seen[VALUE_CPU_SAMPLES], samples);
    CHECK_EQ(seen[VALUE_WALL_TIME], 3 * total);
    CHECK_EQ(seen[VALUE_WALL_SAMPLES], 2 * samples);
}

static intern_cap random_cap(uint64_t *random)
{
    return (intern_cap){4 + (random_next(random) % 100), 32 + (random_next(random) % 3000)};
}

static void test_totals_hold_at_any_caps(void)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        uint64_t random = seed << 32;
        window_caps caps = {.timeline_rows = seed % 50, .summed_rows = seed % 97};
        intern_cap *tables[] = {&caps.names, &caps.frames, &caps.stacks, &caps.label_strings,
                                &caps.label_sets};
        for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
            *tables[i] = random_cap(&random);
        }
        window *win = window_new_capped(seed % 2 == 0, &caps);
        fill_and_check(win, &random, 400, 1 + (random_next(&random) % 120));
        CHECK(window_row_count(win) <= caps.timeline_rows + caps.summed_rows + 1);
        window_free(win);
    }
}

static void test_totals_hold_out_of_memory(void)
{
    uint64_t random = 0;
    window *win = window_new(true);
    out_of_memory = true;
    fill_and_check(win, &random, 20000, 10000);
    out_of_memory = false;
    window_losses lost = window_lost(win);
    CHECK(lost.stacks > 0 && lost.identities > 0 && lost.timestamps > 0);
    window_free(win);
}

static void test_timestamps_go_before_stacks(void)
{
    window_caps caps = WINDOW_DEFAULT_CAPS;
    caps.timeline_rows = 3;
    window *win = window_new_capped(true, &caps);
    stack_id stack = stack_of(win, 1, 2);
    for (int64_t end = 1; end <= 10; end++) {
        window_add(win, GROUP_TIME, &(sample){.stack = stack, .values = {1}, .end_unix_ns = end});
    }
    CHECK_EQ(window_row_count(win), 4);
    CHECK_EQ(window_row_at(win, 2).end_unix_ns, 3);
    sample_row rest = window_row_at(win, 3);
    CHECK(rest.stack == stack && rest.end_unix_ns == 0 && rest.values[0] == 7);
    window_losses lost = window_lost(win);
    CHECK(lost.timestamps == 7 && lost.stacks == 0 && lost.labels == 0);
    window_free(win);
}

static void test_a_flood_of_tasks_leaves_room_for_a_new_thread_and_stack(void)
{
    window_caps caps = WINDOW_DEFAULT_CAPS;
    caps.label_sets.count = caps.label_strings.count = caps.summed_rows = 64;
    window *win = window_new_capped(false, &caps);
    for (uint32_t n = 0; n < 500; n++) {
        labels_id labels = task_labels(win, thread_labels(win, 1), n);
        window_add(win, GROUP_TIME, &(sample){.stack = stack_of(win, 1, 1), .labels = labels});
    }
    stack_id stack = stack_of(win, 2, 1);
    labels_id labels = task_labels(win, thread_labels(win, 2), 999);
    window_add(win, GROUP_TIME, &(sample){.stack = stack, .labels = labels});

    sample_row last = window_row_at(win, window_row_count(win) - 1);
    stored_label found = {0};
    CHECK_EQ(last.stack, stack);
    CHECK(find_label(win, last.labels, "thread id", &found) && found.number == 2);
    CHECK(has_text(win, last.labels, "overflow", "identity"));
    window_free(win);
}

/* Floods a window with requests, and returns the sample of one more, which stalls. */
static sample_row late_stall(window *win, bool has_unique_labels)
{
    for (uint32_t n = 1; n <= 501; n++) {
        labels_id labels = task_labels(win, thread_labels(win, 1), n);
        labels = with_number(win, labels, "tenant", has_unique_labels ? n : 7);
        labels = with_text(win, labels, "endpoint", n <= 500 ? "/usual" : "/late");
        labels = with_span(win, labels, n, n <= 500 ? "GET /usual" : "GET /late");
        labels = n <= 500 ? labels : with_number(win, labels, "loop stall", 1);
        window_add(win, GROUP_TIME, &(sample){.stack = stack_of(win, 1, 1), .labels = labels});
    }
    return window_row_at(win, window_row_count(win) - 1);
}

static void test_identities_go_first_and_endpoints_and_stalls_last(void)
{
    for (int round = 0; round < 6; round++) {
        bool has_unique_labels = round >= 3;
        window_caps caps = WINDOW_DEFAULT_CAPS;
        uint32_t *counts[] = {&caps.label_sets.count, &caps.label_strings.count, &caps.summed_rows};
        *counts[round % 3] = 256;
        window *win = window_new_capped(false, &caps);
        labels_id late = late_stall(win, has_unique_labels).labels;
        CHECK_EQ(number_of(win, late, "task id") + number_of(win, late, "span id"), 0);
        CHECK(has_text(win, late, "endpoint", "/late"));
        CHECK(has_text(win, late, "trace endpoint", "GET /late"));
        CHECK(number_of(win, late, "loop stall") == 1 && number_of(win, late, "thread id") == 1);
        if (!has_unique_labels) {
            CHECK(number_of(win, late, "tenant") == 7 && window_lost(win).labels == 0);
        }
        window_free(win);
    }
}

static void test_depth_and_label_limits(void)
{
    static frame_id frames[MAX_STACK_DEPTH + 1];
    window *win = window_new(false);
    size_t depth;
    window_stack_at(win, window_stack(win, frames, MAX_STACK_DEPTH), &depth);
    CHECK_EQ(depth, MAX_STACK_DEPTH);
    CHECK_EQ(window_stack(win, frames, MAX_STACK_DEPTH + 1), STACK_OVERFLOW);

    labels_id set = LABELS_NONE;
    for (int n = 0; n < MAX_LABELS + 2; n++) {
        char key[16];
        snprintf(key, sizeof key, "key%d", n);
        set = window_labels(win, set, &(label){.key = text_of(key), .number = n}, 1);
    }
    stored_label labels[MAX_STORED_LABELS];
    CHECK_EQ(window_labels_at(win, set, labels), MAX_LABELS + 1); /* with overflow=labels */
    CHECK_EQ(labels[MAX_LABELS - 1].number, MAX_LABELS - 1);
    CHECK(window_lost(win).stacks == 1 && window_lost(win).labels == 2);
    window_free(win);
}

static void test_a_window_starts_small_and_ends_bounded(void)
{
    window *win = window_new(true);
    CHECK(window_bytes(win) < 4096);
    for (uint32_t n = 0; n < 340000; n++) {
        labels_id labels = task_labels(win, thread_labels(win, 1), n % 130000);
        window_add(
            win, GROUP_TIME,
            &(sample){stack_of(win, n % 130000, 1 + (n % 32)), labels, {1}, 1, ACCOUNT_NONE});
    }
    window_losses lost = window_lost(win);
    CHECK(lost.stacks > 0 && lost.identities > 0 && lost.timestamps == 140000);
    CHECK(window_bytes(win) < 50 << 20);
    window_free(win);
}

int main(void)
{
    RUN(test_totals_hold_at_any_caps);
    RUN(test_totals_hold_out_of_memory);
    RUN(test_timestamps_go_before_stacks);
    RUN(test_a_flood_of_tasks_leaves_room_for_a_new_thread_and_stack);
    RUN(test_identities_go_first_and_endpoints_and_stalls_last);
    RUN(test_depth_and_label_limits);
    RUN(test_a_window_starts_small_and_ends_bounded);
    return 0;
}
