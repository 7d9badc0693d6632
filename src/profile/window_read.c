#include "profile/window_read.h"

#include "profile/keys.h"
#include "profile/window_layout.h"

const window_summary *window_summary_of(const window *win)
{
    return &win->summary;
}

static size_t own_bytes(const window *win)
{
    size_t bytes = sizeof *win + win->rows.size + latencies_bytes(&win->requests);
    for (size_t i = 0; i < WINDOW_TABLES; i++) {
        bytes += intern_table_bytes(&win->all_tables[i]);
    }
    return bytes;
}

size_t window_bytes(const window *win)
{
    size_t bytes = own_bytes(win);
    for (size_t i = 0; i < window_unmerged_parts(win); i++) {
        bytes += own_bytes(window_source_at(win, i));
    }
    return bytes;
}

sample_type_list window_types(const window *win)
{
    sample_type_list types = {0};
    for (int id = 0; id < SAMPLE_TYPE_COUNT; id++) {
        sample_group group = SAMPLE_TYPES[id].group;
        if (group == GROUP_TIME || win->summary.periods[group] != 0) {
            types.ids[types.count++] = id;
        }
    }
    return types;
}

uint32_t window_string_count(const window *win, string_pool pool)
{
    return win->tables.strings[pool].count;
}

text window_string_at(const window *win, string_pool pool, string_id id)
{
    text string;
    string.bytes = intern_table_key(&win->tables.strings[pool], id, &string.size);
    return string;
}

uint32_t window_frame_count(const window *win)
{
    return win->tables.frames.count;
}

const stored_frame *window_frame_at(const window *win, frame_id id)
{
    return intern_table_key(&win->tables.frames, id, NULL);
}

uint32_t window_stack_count(const window *win)
{
    return win->tables.stacks.count;
}

const frame_id *window_stack_at(const window *win, stack_id id, size_t *depth)
{
    size_t size;
    const frame_id *frames = intern_table_key(&win->tables.stacks, id, &size);
    *depth = size / sizeof *frames;
    return frames;
}

static size_t leave_out(const window *win, labels_id flags, stored_label *labels, size_t count)
{
    unsigned roles = (flags & LABELS_WITHOUT_TASK ? ROLE_TASK : 0) |
                     (flags & LABELS_WITHOUT_SPAN ? ROLE_SPAN : 0);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(roles & label_role_of(window_string_at(win, STRINGS_OF_LABELS, labels[i].key)))) {
            labels[kept++] = labels[i];
        }
    }
    return kept;
}

size_t window_stored_labels(const window *win, labels_id id, stored_label out[MAX_STORED_LABELS])
{
    size_t own;
    const set_header *set = window_set_at(win, id, &own);
    size_t count = set->inherited + own;
    for (; own > 0; set = window_set_at(win, set->parent, &own)) {
        memcpy(out + set->inherited, set + 1, own * sizeof *out);
    }
    return count;
}

size_t window_labels_at(const window *win, labels_id id, stored_label out[MAX_STORED_LABELS])
{
    size_t count = window_add_endpoint_label(win, out, window_stored_labels(win, id, out));
    if (id & (LABELS_WITHOUT_TASK | LABELS_WITHOUT_SPAN)) {
        count = leave_out(win, id, out, count);
    }
    if (id & LABELS_LOSSES) {
        out[count++] = (stored_label){.key = STRING_OVERFLOW,
                                      .string = id & LABELS_CUT ? STRING_LABELS : STRING_IDENTITY};
    }
    return count;
}

frame_info window_frame_info(const window *win, frame_id id)
{
    const stored_frame *stored = window_frame_at(win, id);
    return (frame_info){
        .name = window_string_at(win, STRINGS_OF_FRAMES, stored->name),
        .module = window_string_at(win, STRINGS_OF_FRAMES, stored->module),
        .file = window_string_at(win, STRINGS_OF_FRAMES, stored->file),
        .first_line = stored->first_line,
        .line = stored->line,
        .column = stored->column,
        .omitted = stored->omitted,
    };
}

label window_label_info(const window *win, stored_label stored)
{
    return (label){window_string_at(win, STRINGS_OF_LABELS, stored.key),
                   window_string_at(win, STRINGS_OF_LABELS, stored.string), stored.number};
}

static size_t sum_count(const window *win, sample_group group)
{
    return win->tables.sums[group].count + win->remainders[group].is_used;
}

static sample sum_at(const window *win, sample_group group, size_t index)
{
    const intern_table *sums = &win->tables.sums[group];
    sum_key key = {.stack = STACK_OVERFLOW, .labels = LABELS_NONE | LABELS_CUT};
    const sum *total = &win->remainders[group].total;
    if (index < sums->count) {
        key = *(const sum_key *)intern_table_key(sums, (uint32_t)index, NULL);
        total = &BUFFER_ITEMS(sums->values, sum)[index];
    }
    sample summed = {.stack = key.stack, .labels = key.labels};
    memcpy(summed.values, total->values, sizeof total->values);
    return summed;
}

static sample_row row_of(sample_group group, sample s)
{
    sample_row row = {.stack = s.stack, .labels = s.labels, .end_unix_ns = s.end_unix_ns};
    for (int id = 0; id < SAMPLE_TYPE_COUNT; id++) {
        row.values[id] = SAMPLE_TYPES[id].group == group ? s.values[SAMPLE_TYPES[id].value] : 0;
    }
    return row;
}

size_t window_time_row_count(const window *win)
{
    return BUFFER_COUNT(win->rows, sample) + sum_count(win, GROUP_TIME);
}

size_t window_row_count(const window *win)
{
    size_t count = window_time_row_count(win);
    for (sample_group group = GROUP_TIME + 1; group < SAMPLE_GROUPS; group++) {
        count += sum_count(win, group);
    }
    return count;
}

sample window_sample_at(const window *win, size_t row, sample_group *group)
{
    size_t on_timeline = BUFFER_COUNT(win->rows, sample);
    *group = GROUP_TIME;
    if (row < on_timeline) {
        return BUFFER_ITEMS(win->rows, sample)[row];
    }
    for (row -= on_timeline; *group + 1 < SAMPLE_GROUPS && row >= sum_count(win, *group);
         ++*group) {
        row -= sum_count(win, *group);
    }
    return sum_at(win, *group, row);
}

static bool names_a_lock(const window *win, labels_id id)
{
    stored_label labels[MAX_STORED_LABELS];
    for (size_t i = window_stored_labels(win, id, labels); i > 0; i--) {
        if (text_equal(window_string_at(win, STRINGS_OF_LABELS, labels[i - 1].key),
                       TEXT(LABEL_LOCK_NAME))) {
            return true;
        }
    }
    return false;
}

sample_row window_row_at(const window *win, size_t index)
{
    sample_group group;
    sample s = window_sample_at(win, index, &group);
    sample_row row = row_of(group, s);
    if (group == GROUP_TIME && win->summary.periods[GROUP_LOCKS] != 0 &&
        names_a_lock(win, s.labels)) {
        row.values[TYPE_LOCK_WAIT] = row.values[TYPE_WALL_TIME];
    }
    return row;
}
