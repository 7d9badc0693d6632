/* Pushes windows that test_pushed_windows.py describes to the URL in its argument, so that minutes
 * of profile take no time. Each gets one flush, and all must have arrived after the last. Standard
 * input has these lines:
 *
 *     names BYTES      from here on, each sample has a function of its own, with a name that long
 *     sample GROUP SPAN END_NS VALUE VALUE VALUE VALUE
 *     close START_NS DURATION_NS
 */
#include "exporting.h"

#include "profile/keys.h"

static int64_t next_number(void)
{
    char word[32];
    CHECK_EQ(scanf("%31s", word), 1);
    return strtoll(word, NULL, 10);
}

static void add_sample(window *win, int name_bytes)
{
    static int samples;
    char name[8192];
    snprintf(name, sizeof name, "f%0*d", name_bytes, name_bytes > 0 ? ++samples : 0);
    sample_group group = (sample_group)next_number();
    label span = {.key = TEXT(LABEL_SPAN_ID), .number = next_number()};
    sample s = {.stack = marker_stack(win, text_of(name)),
                .labels = window_labels(win, LABELS_NONE, &span, span.number != 0),
                .end_unix_ns = next_number()};
    for (int i = 0; i < VALUES_PER_SAMPLE; i++) {
        s.values[i] = next_number();
    }
    window_add(win, group, &s);
}

int main(int count, char **arguments)
{
    CHECK_EQ(count, 2);
    exporter *exp = start((exporter_config){
        .pyroscope = {.route.url = arguments[1], .labels = TEXT("service_name\0shop\0")}});
    window *win = window_new(true);
    int windows = 0;
    int name_bytes = 0;
    for (char word[8]; scanf("%7s", word) == 1;) {
        if (strcmp(word, "names") == 0) {
            name_bytes = (int)next_number();
            continue;
        }
        if (strcmp(word, "sample") == 0) {
            add_sample(win, name_bytes);
            continue;
        }
        window_summary summary = {.periods = {10 * NS_PER_MS, 1 << 20}};
        summary.start_unix_ns = next_number();
        summary.duration_ns = next_number();
        window_close(win, &summary);
        exporter_submit(exp, win);
        CHECK(exporter_wait(exp, exporter_drain(exp), test_deadline_ns()));
        windows++;
        win = window_new(true);
    }
    window_free(win);
    stop_expecting(exp, windows, 0, 0);
    return 0;
}
