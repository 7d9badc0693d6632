/* Concatenated protobuf messages parse as one, with their repeated fields joined. So the file is
 * written as many small Profile messages, and is never held whole before compression. */
#include "export/encode/pprof.h"

#include "base/json.h"
#include "base/private_heap.h"
#include "export/encode/gzip.h"
#include "export/encode/label_names.h"
#include "profile.pb-c.h"
#include "profile/keys.h"
#include "profile/trace_id.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    STEP_BYTES = 32 << 10,
    MAPPING_ID = 1,
    SHORT_TEXT_BYTES = 64,
};

typedef enum {
    PART_ENDPOINTS,
    PART_FRAME_STRINGS,
    PART_LABEL_STRINGS,
    PART_LOCATIONS,
    PART_SAMPLES,
    PARTS,
} part;

struct pprof_encoder {
    const window *win;
    pprof_options options;
    gzip_stream gzip;
    part part;
    size_t next; /* within the part */
    int64_t strings_written;
    int64_t pool_offset[STRING_POOLS];
    int64_t timestamp_key;
    intern_table functions; /* stored_frame with no line or column */
    intern_table omissions; /* the N of each <N frames omitted> that has a location */
    buffer scratch;
    uint64_t location_ids[MAX_STACK_DEPTH];
};

/* The window's caps already bound the encoder's tables. */
static const intern_cap UNCAPPED = {UINT32_MAX, UINT32_MAX};

/* Returns the key's id, counting from 1, and says whether the key is new. */
static uint64_t intern_id(pprof_encoder *enc, intern_table *table, const void *key, size_t size,
                          bool *is_new)
{
    uint32_t before = table->count;
    uint32_t id = intern_table_add(table, key, size, UNCAPPED);
    if (id == INTERN_FULL) {
        enc->gzip.error = ENOMEM;
    }
    *is_new = id == before;
    return (uint64_t)id + 1;
}

#define WRITE_PIECE(enc, ...)                                                                      \
    gzip_write(&(enc)->gzip, &(Pprof__Profile){MESSAGE(pprof__profile), __VA_ARGS__}.base)

static int64_t write_string(pprof_encoder *enc, text string)
{
    WRITE_PIECE(enc, ONE(string_table, protobuf_bytes(string)));
    return enc->strings_written++;
}

static int64_t string_index(const pprof_encoder *enc, string_pool pool, string_id id)
{
    return id == 0 ? 0 : enc->pool_offset[pool] + id;
}

static void write_comment_text(pprof_encoder *enc, const char *comment)
{
    WRITE_PIECE(enc, ONE(comment, write_string(enc, text_of(comment))));
}

static void write_comment(pprof_encoder *enc, const char *key, uint64_t count)
{
    if (count != 0) {
        char comment[SHORT_TEXT_BYTES];
        snprintf(comment, sizeof comment, "%s=%" PRIu64, key, count);
        write_comment_text(enc, comment);
    }
}

static Pprof__ValueType write_type(pprof_encoder *enc, const char *name, const char *unit)
{
    Pprof__ValueType type = PPROF__VALUE_TYPE__INIT;
    type.type = write_string(enc, text_of(name));
    type.unit = write_string(enc, text_of(unit));
    return type;
}

static void write_header(pprof_encoder *enc)
{
    write_string(enc, TEXT(""));
    enc->timestamp_key = write_string(enc, TEXT(LABEL_END_TIMESTAMP));

    const sample_type_list *columns = &enc->options.types;
    bool for_pyroscope = enc->options.for_pyroscope;
    Pprof__ValueType types[SAMPLE_TYPE_COUNT] = {0};
    Pprof__ValueType *type_list[SAMPLE_TYPE_COUNT];
    for (int i = 0; i < columns->count; i++) {
        const sample_type *type = &SAMPLE_TYPES[columns->ids[i]];
        types[i] = write_type(enc, for_pyroscope ? type->pyroscope.name : type->name, type->unit);
        type_list[i] = &types[i];
    }
    const sample_type *first = &SAMPLE_TYPES[columns->ids[0]];
    Pprof__ValueType period_type =
        for_pyroscope ? write_type(enc, first->pyroscope.period_name, first->pyroscope.period_unit)
                      : write_type(enc, first->name, first->unit);

    /* Without a mapping that claims to have symbols, pprof searches for a binary. */
    Pprof__Mapping mapping = {MESSAGE(pprof__mapping), .id = MAPPING_ID};
    mapping.has_functions = mapping.has_filenames = mapping.has_line_numbers = true;

    const window_summary *summary = window_summary_of(enc->win);
    WRITE_PIECE(enc, .n_sample_type = (size_t)columns->count, .sample_type = type_list,
                ONE(mapping, &mapping), .time_nanos = summary->start_unix_ns,
                .duration_nanos = summary->duration_ns, .period_type = &period_type,
                .period = summary->periods[first->group], .default_sample_type = types[0].type);

    window_losses lost = window_lost(enc->win);
    if (summary->pid != 0) {
        char comment[SHORT_TEXT_BYTES];
        snprintf(comment, sizeof comment, "process=%" PRId32 ":%08" PRIx32, summary->pid,
                 summary->process_token);
        write_comment_text(enc, comment);
    }
    write_comment(enc, "unreadable", summary->unreadable);
    write_comment(enc, "lost_stacks", lost.stacks);
    write_comment(enc, "lost_labels", lost.labels);
    write_comment(enc, "lost_identities", lost.identities);
    write_comment(enc, "lost_timestamps", lost.timestamps);
    write_comment(enc, "dropped_windows", enc->options.dropped_windows);
    write_comment(enc, "memory_interval",
                  for_pyroscope ? 0 : (uint64_t)summary->periods[GROUP_MEMORY]);
    write_comment(enc, "heap_id", summary->heap_id);
    write_comment(enc, "lost_blocks", summary->lost_blocks);
}

/* pprof does not print a comment that starts with #. */
static void write_endpoint(pprof_encoder *enc, uint32_t index)
{
    text name;
    const endpoint_latency *at = latencies_at(window_requests(enc->win), index, &name);
    buffer *out = &enc->scratch;
    out->size = 0;
    bool ok = buffer_printf(out, "#endpoint={\"name\":") && json_append_string(out, name) &&
              buffer_printf(out, ",\"count\":%" PRIu64 ",\"total\":%" PRId64 ",\"buckets\":[",
                            at->count, at->total_ns);
    for (size_t i = 0; ok && i < BUFFER_COUNT(at->buckets, latency_bucket); i++) {
        latency_bucket bucket = BUFFER_ITEMS(at->buckets, latency_bucket)[i];
        ok = buffer_printf(out, "%s[%" PRIu32 ",%" PRIu32 "]", i > 0 ? "," : "", bucket.index,
                           bucket.count);
    }
    ok = ok && buffer_printf(out, "],\"slowest\":[");
    for (size_t i = 0; ok && i < latency_listed(at); i++) {
        measured_request slow = BUFFER_ITEMS(at->slowest, measured_request)[i];
        ok = buffer_printf(out, "%s[%" PRIu64 ",%" PRId64 ",%" PRId64 "]", i > 0 ? "," : "",
                           slow.id, slow.start_unix_ns, slow.duration_ns);
    }
    if (ok && buffer_printf(out, "]}")) {
        WRITE_PIECE(enc, ONE(comment, write_string(enc, buffer_text(out))));
    } else {
        enc->gzip.error = ENOMEM;
    }
}

/* pprof treats a name that equals its system name as C++, and strips what is in angle brackets, so
 * <GC> would show as nothing. It leaves alone a name that contains ".<", as Java's names do. */
static bool pprof_would_cut(text name)
{
    return memchr(name.bytes, '<', name.size) != NULL &&
           memmem(name.bytes, name.size, ".<", 2) == NULL;
}

static void name_function(pprof_encoder *enc, const stored_frame *frame, Pprof__Function *function)
{
    text full = window_string_at(enc->win, STRINGS_OF_FRAMES, frame->name);
    function->name = function->system_name = string_index(enc, STRINGS_OF_FRAMES, frame->name);
    if (frame->module != 0) {
        if (!write_qualified_name(enc->win, frame, &enc->scratch)) {
            enc->gzip.error = ENOMEM;
            return;
        }
        full = buffer_text(&enc->scratch);
        function->system_name = write_string(enc, full);
        if (enc->options.module_names) {
            function->name = function->system_name;
        }
    }
    if (function->name == function->system_name && pprof_would_cut(full)) {
        function->system_name = 0;
    }
}

/* `function` is NULL if it was written with an earlier location. */
static void write_location(pprof_encoder *enc, uint64_t id, Pprof__Line *line,
                           Pprof__Function *function)
{
    Pprof__Location location = {MESSAGE(pprof__location), .id = id, .mapping_id = MAPPING_ID,
                                ONE(line, line)};
    WRITE_PIECE(enc, ONE(location, &location), .n_function = function != NULL,
                .function = &function);
}

static void write_frame(pprof_encoder *enc, frame_id id)
{
    stored_frame frame = *window_frame_at(enc->win, id);
    Pprof__Line line = {MESSAGE(pprof__line), .line = frame.line};
    line.column = frame.column > 0 ? frame.column : 0;
    frame.line = frame.column = 0;
    bool is_new;
    line.function_id = intern_id(enc, &enc->functions, &frame, sizeof frame, &is_new);

    Pprof__Function function = {MESSAGE(pprof__function), .id = line.function_id};
    if (is_new) {
        function.filename = string_index(enc, STRINGS_OF_FRAMES, frame.file);
        function.start_line = frame.first_line;
        name_function(enc, &frame, &function);
    }
    write_location(enc, (uint64_t)id + 1, &line, is_new ? &function : NULL);
}

/* The marker's location and function share an id, above the ids of the window's frames. */
static uint64_t omission_location(pprof_encoder *enc, uint64_t omitted)
{
    bool is_new;
    uint64_t id = window_frame_count(enc->win) +
                  intern_id(enc, &enc->omissions, &omitted, sizeof omitted, &is_new);
    if (is_new) {
        char name[OMITTED_NAME_BYTES];
        Pprof__Function function = {MESSAGE(pprof__function), .id = id};
        function.name = write_string(enc, omitted_frames_name(omitted, name));
        write_location(enc, id, &(Pprof__Line){MESSAGE(pprof__line), .function_id = id}, &function);
    }
    return id;
}

static size_t list_locations(pprof_encoder *enc, stack_id stack)
{
    size_t depth;
    const frame_id *frames = window_stack_at(enc->win, stack, &depth);
    size_t limit = enc->options.max_depth;
    size_t listed = limit != 0 && depth > limit ? limit : depth;
    for (size_t i = 0; i < listed; i++) {
        enc->location_ids[i] = (uint64_t)frames[i] + 1;
    }
    if (listed < depth) {
        /* The root may already be a marker that stands for many frames. */
        uint32_t behind_root = window_frame_at(enc->win, frames[depth - 1])->omitted;
        uint64_t omitted = depth - listed + (behind_root != 0 ? behind_root : 1);
        enc->location_ids[listed - 1] = omission_location(enc, omitted);
    }
    return listed;
}

static size_t list_labels(const pprof_encoder *enc, const sample_row *s, Pprof__Label *out)
{
    stored_label stored[MAX_STORED_LABELS];
    size_t count = window_labels_at(enc->win, s->labels, stored);
    for (size_t i = 0; i < count; i++) {
        out[i] = (Pprof__Label){MESSAGE(pprof__label), .num = stored[i].number};
        out[i].key = string_index(enc, STRINGS_OF_LABELS, stored[i].key);
        out[i].str = string_index(enc, STRINGS_OF_LABELS, stored[i].string);
        /* pprof drops a zero that has no unit. It uses the key as the unit of other numbers. */
        if (out[i].str == 0 && out[i].num == 0) {
            out[i].num_unit = out[i].key;
        }
    }
    if (s->end_unix_ns != 0) {
        out[count++] =
            (Pprof__Label){MESSAGE(pprof__label), .key = enc->timestamp_key, .num = s->end_unix_ns};
    }
    return count;
}

static void write_sample(pprof_encoder *enc, sample_row s)
{
    Pprof__Label labels[MAX_STORED_LABELS + 1];
    Pprof__Label *label_list[MAX_STORED_LABELS + 1];
    int64_t values[SAMPLE_TYPE_COUNT];
    Pprof__Sample message = {MESSAGE(pprof__sample), .location_id = enc->location_ids,
                             .value = values, .label = label_list};
    message.n_location_id = list_locations(enc, s.stack);
    for (int i = 0; i < enc->options.types.count; i++) {
        values[message.n_value++] = s.values[enc->options.types.ids[i]];
    }
    message.n_label = list_labels(enc, &s, labels);
    for (size_t i = 0; i < message.n_label; i++) {
        label_list[i] = &labels[i];
    }
    WRITE_PIECE(enc, ONE(sample, &message));
}

static int64_t write_pooled_string(pprof_encoder *enc, text string)
{
    uint64_t id[2];
    char digits[SHORT_TEXT_BYTES];
    if (trace_id_unpack(string, id)) {
        snprintf(digits, sizeof digits, "%016" PRIx64 "%016" PRIx64, id[0], id[1]);
        string = text_of(digits);
    }
    return write_string(enc, string);
}

/* Writes item `index` of the current part. False if the part has no such item. */
static bool write_item(pprof_encoder *enc, size_t index)
{
    const window *win = enc->win;
    if (enc->part == PART_SAMPLES) {
        if (index == window_row_count(win)) {
            return false;
        }
        write_sample(enc, window_row_at(win, index));
    } else if (enc->part == PART_ENDPOINTS) {
        if (enc->options.for_pyroscope || index == latencies_count(window_requests(win))) {
            return false;
        }
        write_endpoint(enc, (uint32_t)index);
    } else if (enc->part == PART_LOCATIONS) {
        if (index == window_frame_count(win)) {
            return false;
        }
        write_frame(enc, (frame_id)index);
    } else {
        string_pool pool = enc->part == PART_FRAME_STRINGS ? STRINGS_OF_FRAMES : STRINGS_OF_LABELS;
        string_id id = (string_id)index + 1; /* the empty string is already there */
        if (id == window_string_count(win, pool)) {
            return false;
        }
        enc->pool_offset[pool] = write_pooled_string(enc, window_string_at(win, pool, id)) - id;
    }
    return true;
}

static pprof_encoder *new_encoder(const window *win, const pprof_options *options)
{
    pprof_encoder *enc = private_calloc(1, sizeof *enc);
    if (enc != NULL) {
        enc->win = win;
        enc->options = *options;
        if (options->types.count == 0) {
            enc->options.types = window_types(win);
        }
        gzip_open(&enc->gzip);
        write_header(enc);
    }
    return enc;
}

static int step(pprof_encoder *encoder, buffer *out)
{
    uint64_t until = encoder->gzip.written + STEP_BYTES;
    while (encoder->part != PARTS && encoder->gzip.error == 0) {
        if (encoder->gzip.written >= until) {
            return EAGAIN;
        }
        if (!write_item(encoder, encoder->next++)) {
            encoder->part++;
            encoder->next = 0;
        }
    }
    return gzip_finish(&encoder->gzip, out);
}

void pprof_encoder_free(pprof_encoder *encoder)
{
    if (encoder == NULL) {
        return;
    }
    gzip_close(&encoder->gzip);
    intern_table_free(&encoder->functions);
    intern_table_free(&encoder->omissions);
    buffer_free(&encoder->scratch);
    private_free(encoder);
}

int pprof_encode_step(pprof_encoder **state, const window *win, const pprof_options *options,
                      buffer *out)
{
    if (*state == NULL) {
        *state = new_encoder(win, options);
    }
    int error = *state == NULL ? ENOMEM : step(*state, out);
    if (error != EAGAIN) {
        pprof_encoder_free(*state);
        *state = NULL;
    }
    return error;
}

bool pprof_encode(const window *win, const pprof_options *options, buffer *out)
{
    pprof_encoder *state = NULL;
    int error = EAGAIN;
    while (error == EAGAIN) {
        error = pprof_encode_step(&state, win, options, out);
    }
    return error == 0;
}
