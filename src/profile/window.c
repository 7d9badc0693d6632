#include "profile/window.h"

#include "base/private_heap.h"
#include "profile/keys.h"
#include "profile/window_layout.h"

#include <stdio.h>

enum {
    KIB = 1 << 10,
    MIB = 1 << 20,
};

const window_caps WINDOW_DEFAULT_CAPS = {
    .names = {64 * KIB, 2 * MIB},
    .frames = {96 * KIB, UINT32_MAX},
    .stacks = {128 * KIB, 10 * MIB},
    .label_strings = {128 * KIB, 4 * MIB},
    .label_sets = {128 * KIB, 6 * MIB},
    .timeline_rows = 200000,
    .summed_rows = 128 * KIB,
};

static bool add_markers(window *win)
{
    const window_caps *caps = &win->caps;
    const set_header no_labels = {0};
    string_id id;
    if (!window_add_string(win, STRINGS_OF_FRAMES, TEXT(""), caps->names, &id) ||
        !window_add_string(win, STRINGS_OF_LABELS, TEXT(""), caps->label_strings, &id) ||
        !window_add_string(win, STRINGS_OF_LABELS, TEXT(LABEL_OVERFLOW), caps->label_strings,
                           &id) ||
        !window_add_string(win, STRINGS_OF_LABELS, TEXT("labels"), caps->label_strings, &id) ||
        !window_add_string(win, STRINGS_OF_LABELS, TEXT("identity"), caps->label_strings, &id) ||
        intern_table_add(&win->tables.label_sets, &no_labels, sizeof no_labels, caps->label_sets) !=
            0) {
        return false;
    }
    marker_stack(win, MARKER_OVERFLOW);
    return win->losses.stacks == 0;
}

window *window_new_capped(bool timeline, const window_caps *caps)
{
    window *win = private_calloc(1, sizeof *win);
    if (win == NULL) {
        return NULL;
    }
    win->caps = *caps;
    win->timeline = timeline;
    if (!add_markers(win)) {
        window_free(win);
        return NULL;
    }
    return win;
}

window *window_new(bool timeline)
{
    return window_new_capped(timeline, &WINDOW_DEFAULT_CAPS);
}

void window_free(window *win)
{
    if (win == NULL) {
        return;
    }
    for (size_t i = 0; i < WINDOW_TABLES; i++) {
        intern_table_free(&win->all_tables[i]);
    }
    buffer_free(&win->rows);
    latencies_free(&win->requests);
    window_merge_free(win->merge);
    private_free(win);
}

window *window_copy(const window *win)
{
    window *copy = private_malloc(sizeof *copy);
    if (copy == NULL) {
        return NULL;
    }
    *copy = *win;
    copy->tables = (window_tables){0};
    copy->rows = (buffer){0};
    copy->requests = (latencies){0};
    copy->merge = win->merge != NULL ? window_merge_copy(win->merge) : NULL;
    bool ok = (copy->merge != NULL || win->merge == NULL) &&
              buffer_append(&copy->rows, win->rows.bytes, win->rows.size) &&
              latencies_add_all(&copy->requests, &win->requests) == 0;
    for (size_t i = 0; ok && i < WINDOW_TABLES; i++) {
        ok = intern_table_copy(&copy->all_tables[i], &win->all_tables[i]);
    }
    if (!ok) {
        window_free(copy);
        return NULL;
    }
    return copy;
}

frame_id window_frame(window *win, const frame_info *frame)
{
    intern_cap cap = strings_cap(&win->tables.frames, win->caps.frames, win->caps.names);
    stored_frame key = {.first_line = frame->first_line,
                        .line = frame->line,
                        .column = frame->column,
                        .omitted = frame->omitted};
    frame_id id = INTERN_FULL;
    if (window_add_string(win, STRINGS_OF_FRAMES, frame->name, cap, &key.name) &&
        window_add_string(win, STRINGS_OF_FRAMES, frame->module, cap, &key.module) &&
        window_add_string(win, STRINGS_OF_FRAMES, frame->file, cap, &key.file)) {
        id = intern_table_add(&win->tables.frames, &key, sizeof key, win->caps.frames);
    }
    if (id == INTERN_FULL) {
        win->losses.stacks++;
        return FRAME_OVERFLOW;
    }
    return id;
}

text omitted_frames_name(size_t count, char out[OMITTED_NAME_BYTES])
{
    snprintf(out, OMITTED_NAME_BYTES, "<%zu frame%s omitted>", count, count == 1 ? "" : "s");
    return text_of(out);
}

frame_id window_omitted_frames(window *win, size_t count)
{
    char name[OMITTED_NAME_BYTES];
    return window_frame(
        win, &(frame_info){.name = omitted_frames_name(count, name), .omitted = (uint32_t)count});
}

stack_id window_stack(window *win, const frame_id *leaf_first, size_t depth)
{
    stack_id id = INTERN_FULL;
    if (depth <= MAX_STACK_DEPTH) {
        id = intern_table_add(&win->tables.stacks, leaf_first, depth * sizeof(frame_id),
                              win->caps.stacks);
    }
    if (id == INTERN_FULL) {
        win->losses.stacks++;
        return STACK_OVERFLOW;
    }
    return id;
}

stack_id marker_stack(window *win, text marker)
{
    frame_id frame = window_frame(win, &(frame_info){.name = marker});
    return window_stack(win, &frame, 1);
}

/* Each kind of sum may fill this many sixteenths of the table. The rest is a reserve for the
 * coarser kinds that take its place. */
static const struct {
    label_detail detail;
    bool has_stack;
    uint32_t share;
} SUM_KINDS[] = {
    {DETAIL_ALL, true, 12},     {DETAIL_NO_IDENTITY, true, 13},    {DETAIL_GROUPS, true, 14},
    {DETAIL_GROUPS, false, 15}, {DETAIL_THREAD, false, SHARE_ALL},
};

static void add_to_nearest_sum(window *win, sample_group group, sum_key exact,
                               const int64_t *values)
{
    sum_key key = exact;
    sum *found = NULL;
    for (size_t i = 0; found == NULL && i < sizeof SUM_KINDS / sizeof *SUM_KINDS; i++) {
        if (SUM_KINDS[i].detail != DETAIL_ALL) {
            key.labels = window_coarser_labels(win, exact.labels, SUM_KINDS[i].detail);
        }
        key.stack = SUM_KINDS[i].has_stack ? exact.stack : STACK_OVERFLOW;
        intern_cap cap =
            share_of((intern_cap){win->caps.summed_rows, UINT32_MAX}, SUM_KINDS[i].share);
        found = intern_table_value(&win->tables.sums[group], &key, sizeof key, sizeof(sum), cap);
    }
    if (found == NULL) {
        key.labels = LABELS_NONE | LABELS_CUT;
        win->remainders[group].is_used = true;
        found = &win->remainders[group].total;
    }
    win->losses.stacks += key.stack != exact.stack;
    window_count_lost_labels(win, exact.labels, key.labels);
    for (int i = 0; i < VALUES_PER_SAMPLE; i++) {
        found->values[i] += values[i];
    }
    /* The remainder has no account. The account's other samples are scaled up instead. */
    if (found == &win->remainders[group].total && exact.account != ACCOUNT_NONE) {
        found->values[VALUE_CPU_TIME] -= values[VALUE_CPU_TIME];
    }
}

void window_add(window *win, sample_group group, const sample *s)
{
    if (group == GROUP_TIME && win->timeline && s->end_unix_ns != 0) {
        if (win->rows.size / sizeof *s < win->caps.timeline_rows &&
            buffer_append(&win->rows, s, sizeof *s)) {
            return;
        }
        win->losses.timestamps++;
    }
    add_to_nearest_sum(win, group, (sum_key){s->stack, s->labels, s->account}, s->values);
}

void window_visit_accounts(window *win, account_visitor *visit, void *context)
{
    sample *rows = BUFFER_ITEMS(win->rows, sample);
    for (size_t i = 0; i < BUFFER_COUNT(win->rows, sample); i++) {
        if (rows[i].account != ACCOUNT_NONE) {
            visit(context, rows[i].account, rows[i].values);
        }
    }
    const intern_table *sums = &win->tables.sums[GROUP_TIME];
    for (uint32_t i = 0; i < sums->count; i++) {
        const sum_key *key = intern_table_key(sums, i, NULL);
        if (key->account != ACCOUNT_NONE) {
            visit(context, key->account, BUFFER_ITEMS(sums->values, sum)[i].values);
        }
    }
}

void window_close(window *win, const window_summary *summary)
{
    win->summary = *summary;
}

window_losses window_lost(const window *win)
{
    return win->losses;
}

uint64_t window_lost_in_all(const window *win)
{
    window_losses lost = win != NULL ? win->losses : (window_losses){0};
    return lost.stacks + lost.labels + lost.identities + lost.timestamps;
}
