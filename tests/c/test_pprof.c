#include "profiles.h"

#include "export/encode/pprof.h"

#include <errno.h>

/* Frees the window. */
static Pprof__Profile *round_trip(window *win, pprof_options options)
{
    buffer packed = {0};
    CHECK(pprof_encode(win, &options, &packed));
    Pprof__Profile *profile = decode(packed.bytes, packed.size);
    CHECK(string_is(profile, 0, ""));
    buffer_free(&packed);
    window_free(win);
    return profile;
}

static const Pprof__Line *line_at(const Pprof__Profile *profile, size_t row, size_t depth)
{
    const Pprof__Line *found = NULL;
    for (size_t i = 0; i < profile->n_location; i++) {
        if (profile->location[i]->id == profile->sample[row]->location_id[depth]) {
            CHECK(found == NULL);
            found = profile->location[i]->line[0];
        }
    }
    CHECK(found != NULL);
    return found;
}

static const Pprof__Function *function_at(const Pprof__Profile *profile, size_t row, size_t depth)
{
    const Pprof__Function *found = NULL;
    for (size_t i = 0; i < profile->n_function; i++) {
        if (profile->function[i]->id == line_at(profile, row, depth)->function_id) {
            CHECK(found == NULL);
            found = profile->function[i];
        }
    }
    CHECK(found != NULL);
    return found;
}

static bool named(const Pprof__Profile *profile, size_t depth, const char *name, const char *system)
{
    const Pprof__Function *function = function_at(profile, 0, depth);
    return string_is(profile, function->name, name) &&
           string_is(profile, function->system_name, system);
}

static void test_header_of_an_empty_window(void)
{
    const char *types[] = {"cpu-time", "cpu-samples", "wall-time", "wall-samples"};
    Pprof__Profile *profile = round_trip(window_of(0), (pprof_options){0});
    CHECK_EQ(profile->n_sample_type, 4);
    for (size_t i = 0; i < 4; i++) {
        CHECK(string_is(profile, profile->sample_type[i]->type, types[i]));
        CHECK(string_is(profile, profile->sample_type[i]->unit, i % 2 ? "count" : "nanoseconds"));
    }
    CHECK(string_is(profile, profile->default_sample_type, "cpu-time"));
    CHECK(string_is(profile, profile->period_type->type, "cpu-time"));
    CHECK_EQ(profile->period, 12800000);
    CHECK_EQ(profile->time_nanos, 1767323045000000006);
    CHECK_EQ(profile->duration_nanos, 60000000000);
    CHECK(profile->n_sample == 0 && profile->n_comment == 0);
    CHECK(profile->n_mapping == 1 && profile->mapping[0]->has_functions);
    pprof__profile__free_unpacked(profile, NULL);
}

static void test_memory_has_columns_and_rows_of_its_own(void)
{
    window *win = window_of(1);
    window_add(win, GROUP_MEMORY,
               &(sample){STACK_OVERFLOW, LABELS_NONE, {100, 2, 0, 0}, 0, ACCOUNT_NONE});
    window_add(win, GROUP_MEMORY,
               &(sample){STACK_OVERFLOW, LABELS_NONE, {50, 1, 30, 4}, 0, ACCOUNT_NONE});
    window_close(win, &(window_summary){.periods[GROUP_MEMORY] = 4096, .heap_id = 77});
    Pprof__Profile *profile = round_trip(win, (pprof_options){0});
    const char *types[] = {"alloc-space", "alloc-samples", "heap-space", "heap-live-samples"};
    const int64_t totals[] = {150, 3, 30, 4};
    CHECK(profile->n_sample_type == 8 && profile->n_sample == 2);
    CHECK(profile->sample[0]->n_value == 8 && profile->sample[1]->n_value == 8);
    for (size_t i = 0; i < 4; i++) {
        CHECK(string_is(profile, profile->sample_type[4 + i]->type, types[i]));
        CHECK(string_is(profile, profile->sample_type[4 + i]->unit, i % 2 ? "count" : "bytes"));
        CHECK(profile->sample[0]->value[4 + i] == 0 && profile->sample[1]->value[i] == 0);
        CHECK_EQ(profile->sample[1]->value[4 + i], totals[i]);
    }
    CHECK(has_comment(profile, "memory_interval=4096") && has_comment(profile, "heap_id=77"));
    pprof__profile__free_unpacked(profile, NULL);
}

static window *window_of_names(void)
{
    window *win = window_new(true);
    const frame_info frames[] = {
        {.name = TEXT("<GC>")},
        {TEXT("f.<locals>.g"), TEXT("app"), TEXT("app.py"), 10, 12, 5, 0},
        {TEXT("f.<locals>.g"), TEXT("app"), TEXT("app.py"), 10, 13, 9, 0},
        {.name = TEXT("plain")},
        {TEXT("<module>"), TEXT("app"), TEXT("app.py"), 1, 20, 1, 0},
    };
    frame_id ids[5];
    for (size_t i = 0; i < 5; i++) {
        ids[i] = window_frame(win, &frames[i]);
    }
    window_add(win, GROUP_TIME,
               &(sample){.stack = window_stack(win, ids, 5), .values = {1, 1, 1, 1}});
    return win;
}

static void test_functions_and_lines(void)
{
    Pprof__Profile *profile = round_trip(window_of_names(), (pprof_options){0});
    CHECK(named(profile, 0, "<GC>", ""));
    CHECK(named(profile, 1, "f.<locals>.g", "app.f.<locals>.g"));
    CHECK(named(profile, 3, "plain", "plain"));
    CHECK(named(profile, 4, "<module>", "app.<module>"));
    CHECK(function_at(profile, 0, 1) == function_at(profile, 0, 2));
    CHECK_EQ(function_at(profile, 0, 1)->start_line, 10);
    CHECK(string_is(profile, function_at(profile, 0, 1)->filename, "app.py"));
    CHECK(line_at(profile, 0, 2)->line == 13 && line_at(profile, 0, 2)->column == 9);
    pprof__profile__free_unpacked(profile, NULL);

    profile = round_trip(window_of_names(), (pprof_options){.module_names = true});
    CHECK(named(profile, 0, "<GC>", ""));
    CHECK(named(profile, 4, "app.<module>", "app.<module>"));
    pprof__profile__free_unpacked(profile, NULL);
}

static void test_labels_keep_their_kind_and_a_zero_has_a_unit(void)
{
    window *win = window_new(true);
    const label thread[] = {{.key = TEXT("name"), .string = TEXT("Main")}, {.key = TEXT("zero")}};
    labels_id set = window_labels(win, LABELS_NONE, thread, 2);
    set = window_labels(win, set, &(label){.key = TEXT("span id"), .number = -2}, 1);
    window_add(win, GROUP_TIME, &(sample){.labels = set, .end_unix_ns = 77});
    Pprof__Profile *profile = round_trip(win, (pprof_options){0});
    CHECK_EQ(profile->sample[0]->n_label, 4);
    Pprof__Label **labels = profile->sample[0]->label;
    CHECK(string_is(profile, labels[0]->key, "name") && string_is(profile, labels[0]->str, "Main"));
    CHECK(labels[1]->str == 0 && string_is(profile, labels[1]->num_unit, "zero"));
    CHECK(labels[2]->str == 0 && labels[2]->num == -2 && labels[2]->num_unit == 0);
    CHECK(string_is(profile, labels[3]->key, "end_timestamp_ns") && labels[3]->num == 77);
    pprof__profile__free_unpacked(profile, NULL);
}

static void test_deep_stacks_are_cut_at_the_root(void)
{
    static frame_id frames[4200];
    window *win = window_new(true);
    for (size_t i = 0; i < 4199; i++) {
        frames[i] = window_frame(win, &(frame_info){.name = TEXT("recurse")});
    }
    frames[4199] = window_omitted_frames(win, 50);
    const size_t depths[] = {600, 601, 4200, 601};
    const char *roots[] = {"recurse", "<2 frames omitted>", "<3650 frames omitted>",
                           "<2 frames omitted>"};
    for (size_t i = 0; i < 4; i++) {
        window_add(win, GROUP_TIME,
                   &(sample){.stack = window_stack(win, frames, depths[i]), .end_unix_ns = 1});
    }
    Pprof__Profile *profile = round_trip(win, (pprof_options){.max_depth = 600});
    for (size_t i = 0; i < 4; i++) {
        CHECK_EQ(profile->sample[i]->n_location_id, 600);
        CHECK(string_is(profile, function_at(profile, i, 598)->name, "recurse"));
        CHECK(string_is(profile, function_at(profile, i, 599)->name, roots[i]));
    }
    pprof__profile__free_unpacked(profile, NULL);
}

static void test_losses_are_in_the_comments(void)
{
    window_caps caps = WINDOW_DEFAULT_CAPS;
    caps.frames.count = caps.label_sets.count = 1;
    caps.timeline_rows = 0;
    window *win = window_new_capped(true, &caps);
    window_frame(win, &(frame_info){.name = TEXT("f")});
    window_labels(win, LABELS_NONE, &(label){.key = TEXT("a")}, 1);
    window_labels(win, LABELS_NONE, &(label){.key = TEXT("b")}, 1);
    for (int i = 0; i < 3; i++) {
        window_add(win, GROUP_TIME, &(sample){.end_unix_ns = 1});
    }
    window_close(win, &(window_summary){.unreadable = 4});
    Pprof__Profile *profile = round_trip(win, (pprof_options){.dropped_windows = 5});
    CHECK(has_comment(profile, "lost_stacks=1") && has_comment(profile, "lost_labels=2"));
    CHECK(has_comment(profile, "lost_timestamps=3") && has_comment(profile, "unreadable=4"));
    CHECK(has_comment(profile, "dropped_windows=5"));
    CHECK(named(profile, 0, "<overflow>", ""));
    pprof__profile__free_unpacked(profile, NULL);
}

static void test_a_large_window_takes_many_steps_and_loses_nothing(void)
{
    window *win = window_of(30000);
    pprof_encoder *encoder = NULL;
    buffer packed = {0};
    int steps = 0;
    while (pprof_encode_step(&encoder, win, &(pprof_options){0}, &packed) == EAGAIN) {
        steps++;
    }
    CHECK(steps > 10);
    CHECK_EQ(take_cpu_total(decode(packed.bytes, packed.size)), 30000);
    buffer_free(&packed);
    window_free(win);
}

int main(void)
{
    RUN(test_header_of_an_empty_window);
    RUN(test_memory_has_columns_and_rows_of_its_own);
    RUN(test_functions_and_lines);
    RUN(test_labels_keep_their_kind_and_a_zero_has_a_unit);
    RUN(test_deep_stacks_are_cut_at_the_root);
    RUN(test_losses_are_in_the_comments);
    RUN(test_a_large_window_takes_many_steps_and_loses_nothing);
    return 0;
}
