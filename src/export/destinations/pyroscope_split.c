#include "export/destinations/pyroscope_split.h"

#include <inttypes.h>
#include <stdio.h>

/* The most bytes that pprof needs for each, beyond what window_bytes() counts. */
enum {
    BYTES_PER_FUNCTION = 24,
    BYTES_PER_LOCATION_ID = 3,
    BYTES_PER_LABEL = 10,
};

bool pyroscope_part_open(pyroscope_part *self, pyroscope_part_plan plan)
{
    self->plan = plan;
    self->repeated_bytes = 0;
    self->importer.drops_columns = true; /* Pyroscope has none */
    self->win = window_new(false);
    if (self->win != NULL) {
        const window_summary *whole = window_summary_of(plan.source);
        sample_group group = SAMPLE_TYPES[plan.types.ids[0]].group;
        window_summary part = {.start_unix_ns = whole->start_unix_ns + plan.delay_ns,
                               .duration_ns = plan.duration_ns};
        /* Pyroscope's period for a lock is in contentions, which a time must not pass for. */
        part.periods[group] = group == GROUP_LOCKS ? 1 : whole->periods[group];
        window_close(self->win, &part);
    }
    return self->win != NULL;
}

void pyroscope_part_close(pyroscope_part *self)
{
    window_free(self->win);
    self->win = NULL;
    window_importer_reset(&self->importer);
    addr_map_free(&self->label_sets);
}

static stack_id copy_stack(pyroscope_part *self, stack_id id)
{
    frame_id first_new = window_frame_count(self->win);
    stack_id copy = window_import_stack(&self->importer, self->win, self->plan.source, id);
    for (frame_id each = first_new; each < window_frame_count(self->win); each++) {
        frame_info frame = window_frame_info(self->win, each);
        self->repeated_bytes += BYTES_PER_FUNCTION + frame.module.size + frame.name.size;
    }
    return copy;
}

static labels_id copy_labels(pyroscope_part *self, labels_id id)
{
    labels_id known;
    if (id_memo_get(&self->label_sets, id, &known)) {
        return known;
    }
    translated_labels *labels = &self->labels;
    bool is_of_locks = SAMPLE_TYPES[self->plan.types.ids[0]].group == GROUP_LOCKS;
    translate_labels(self->plan.source, id,
                     is_of_locks ? LABEL_FORMAT_PYROSCOPE_LOCKS : LABEL_FORMAT_PYROSCOPE, labels);
    size_t room = self->plan.max_labels - (self->plan.has_trace_ids ? 2 : 1); /* for the ids */
    size_t count = labels->count < room ? labels->count : room;
    char span_id[17];
    if (labels->span_id != 0) {
        /* Grafana asks for the local root's id, and expects all of the request's samples. */
        snprintf(span_id, sizeof span_id, "%016" PRIx64,
                 labels->root_id != 0 ? labels->root_id : labels->span_id);
        labels->labels[count++] = (label){.key = TEXT("span_id"), .string = text_of(span_id)};
    }
    char trace_id[33];
    if (self->plan.has_trace_ids && (labels->trace_id[0] | labels->trace_id[1]) != 0) {
        snprintf(trace_id, sizeof trace_id, "%016" PRIx64 "%016" PRIx64, labels->trace_id[0],
                 labels->trace_id[1]);
        labels->labels[count++] = (label){.key = TEXT("trace_id"), .string = text_of(trace_id)};
    }
    return id_memo_put(&self->label_sets, id,
                       window_labels(self->win, LABELS_NONE, labels->labels, count));
}

void pyroscope_part_add(pyroscope_part *self, const sample_row *row)
{
    sample added = {0};
    bool has_value = false;
    const int *ids = self->plan.types.ids;
    for (int i = 0; i < self->plan.types.count; i++) {
        added.values[SAMPLE_TYPES[ids[i]].value] = row->values[ids[i]];
        has_value = has_value || row->values[ids[i]] != 0;
    }
    if (!has_value) {
        return;
    }
    added.stack = copy_stack(self, row->stack);
    added.labels = copy_labels(self, row->labels);
    size_t before = window_row_count(self->win);
    window_add(self->win, SAMPLE_TYPES[ids[0]].group, &added);
    if (window_row_count(self->win) > before) {
        size_t depth;
        window_stack_at(self->win, added.stack, &depth);
        stored_label labels[MAX_STORED_LABELS];
        self->repeated_bytes +=
            (depth * BYTES_PER_LOCATION_ID) +
            (window_labels_at(self->win, added.labels, labels) * BYTES_PER_LABEL);
    }
}

size_t pyroscope_part_bytes(const pyroscope_part *self)
{
    return window_bytes(self->win) + self->repeated_bytes;
}
