/* Samples with the same stack, attributes and link are summed, and carry no timestamps. That is the
 * only shape that every receiver accepts: Pyroscope refuses a sample with several values. */
#include "export/encode/otlp_encoder.h"

#include "base/addr_map.h"
#include "base/private_heap.h"
#include "base/unique_bits.h"
#include "export/encode/gzip.h"
#include "export/encode/otlp_dictionary.h"
#include "os/self.h"

#include <errno.h>
#include <stdlib.h>

enum {
    MAX_REQUEST_BYTES = 64 << 20, /* before compression, as the specification advises */
    STEP_ROWS = 256,
    STEP_BYTES = 32 << 10,
    FIELD_RESOURCE_PROFILES = 1,
    FIELD_DICTIONARY = 2,
    FIELD_RESOURCE = 1,
    FIELD_SCOPE_PROFILES = 2,
    FIELD_PROFILES = 2,
};

/* The request is the concatenation of these segments. */
enum {
    SEGMENT_HEAD = 0,     /* all that comes before the first profile */
    SEGMENT_PROFILES = 1, /* for each column: a field header, and then its profile */
    SEGMENT_DICTIONARY = SEGMENT_PROFILES + (2 * SAMPLE_TYPE_COUNT), /* its field header */
    SEGMENT_TABLES = SEGMENT_DICTIONARY + 1,
    SEGMENTS = SEGMENT_TABLES + OTLP_TABLES,
};

typedef enum {
    STAGE_SUMMING,
    STAGE_PACKING,
    STAGE_WRITING,
} stage;

typedef struct {
    int32_t stack;
    uint32_t context;
} sum_key;

typedef struct {
    int64_t values[SAMPLE_TYPE_COUNT];
} sum;

struct otlp_encoder {
    const window *win;
    otlp_options options;
    sample_type_list types; /* one for each column */
    otlp_dictionary dictionary;
    bool is_out_of_memory;
    stage stage;
    size_t next;   /* the next row, sum or segment, depending on the stage */
    size_t offset; /* within the segment */

    intern_table contexts; /* int32_t[]: a link, and then the sorted attributes */
    addr_map context_of_labels;
    intern_table sums; /* from sum_key to sum */
    translated_labels labels;

    buffer segments[SEGMENT_TABLES];
    gzip_stream gzip;
    buffer plain;
};

static const intern_cap UNCAPPED = {INT32_MAX, UINT32_MAX};

static int compare_indices(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static uint32_t context_of(otlp_encoder *enc, labels_id id)
{
    uint32_t known;
    if (id_memo_get(&enc->context_of_labels, id, &known)) {
        return known;
    }
    translated_labels *labels = &enc->labels;
    translate_labels(enc->win, id, LABEL_FORMAT_OTLP, labels);
    int32_t indices[1 + MAX_STORED_LABELS];
    indices[0] = otlp_link(&enc->dictionary, labels->trace_id, labels->span_id);
    for (size_t i = 0; i < labels->count; i++) {
        indices[1 + i] = otlp_attribute(&enc->dictionary, labels->labels[i]);
    }
    qsort(indices + 1, labels->count, sizeof *indices, compare_indices);
    uint32_t context =
        intern_table_add(&enc->contexts, indices, (1 + labels->count) * sizeof *indices, UNCAPPED);
    enc->is_out_of_memory |= context == INTERN_FULL;
    return id_memo_put(&enc->context_of_labels, id, context);
}

static void add_row(otlp_encoder *enc, sample_row row)
{
    static const sum nothing;
    if (memcmp(row.values, nothing.values, sizeof row.values) == 0) {
        return; /* it would leave entries in the dictionary that no sample refers to */
    }
    sum_key key = {otlp_stack(&enc->dictionary, row.stack), context_of(enc, row.labels)};
    sum *total = intern_table_value(&enc->sums, &key, sizeof key, sizeof *total, UNCAPPED);
    enc->is_out_of_memory |= total == NULL;
    for (int type = 0; type < SAMPLE_TYPE_COUNT && total != NULL; type++) {
        total->values[type] += row.values[type];
    }
}

static buffer *profile_of(otlp_encoder *enc, size_t column)
{
    return &enc->segments[SEGMENT_PROFILES + (2 * column) + 1];
}

static Otlp__ValueType value_type(otlp_encoder *enc, const char *name, const char *unit)
{
    Otlp__ValueType type = OTLP__VALUE_TYPE__INIT;
    type.type_strindex = otlp_string(&enc->dictionary, text_of(name));
    type.unit_strindex = otlp_string(&enc->dictionary, text_of(unit));
    return type;
}

static void begin_profile(otlp_encoder *enc, size_t column)
{
    const sample_type *names = &SAMPLE_TYPES[enc->types.ids[column]];
    const window_summary *summary = window_summary_of(enc->win);
    Otlp__ValueType type = value_type(enc, names->portable_name, names->unit);
    Otlp__ValueType period_type = value_type(enc, names->period_name, names->period_unit);
    uint64_t id[2] = {unique_bits(), unique_bits() | 1};
    Otlp__Profile piece = OTLP__PROFILE__INIT;
    piece.sample_type = &type;
    piece.time_unix_nano = (uint64_t)summary->start_unix_ns;
    piece.duration_nano = (uint64_t)summary->duration_ns;
    piece.period_type = &period_type;
    piece.period = summary->periods[names->group];
    piece.profile_id = (ProtobufCBinaryData){sizeof id, (uint8_t *)id};
    enc->is_out_of_memory |= !protobuf_append(profile_of(enc, column), &piece.base);
}

static void pack_sum(otlp_encoder *enc, uint32_t id)
{
    const sum_key *key = intern_table_key(&enc->sums, id, NULL);
    size_t size;
    int32_t *context = (int32_t *)intern_table_key(&enc->contexts, key->context, &size);
    Otlp__Sample message = {MESSAGE(otlp__sample),
                            .stack_index = key->stack,
                            .link_index = context[0],
                            .n_attribute_indices = (size / sizeof *context) - 1,
                            .attribute_indices = context + 1,
                            .n_values = 1};
    Otlp__Profile piece = {MESSAGE(otlp__profile), ONE(samples, &message)};
    for (size_t column = 0; column < (size_t)enc->types.count; column++) {
        message.values = &BUFFER_ITEMS(enc->sums.values, sum)[id].values[enc->types.ids[column]];
        if (*message.values != 0) {
            enc->is_out_of_memory |= !protobuf_append(profile_of(enc, column), &piece.base);
        }
    }
}

static bool append_resource_attribute(buffer *out, label attribute)
{
    Otlp__AnyValue value = otlp_value_of(attribute);
    Otlp__KeyValue pair = {MESSAGE(otlp__key_value), .key = protobuf_bytes(attribute.key),
                           .value = &value};
    Otlp__Resource piece = {MESSAGE(otlp__resource), ONE(attributes, &pair)};
    return protobuf_append(out, &piece.base);
}

static bool append_resource(buffer *out, string_list pairs)
{
    buffer resource = {0};
    bool ok =
        append_resource_attribute(&resource, (label){TEXT("process.pid"), TEXT(""), process_id()});
    while (ok && pairs.size > 0) {
        text key;
        text value;
        string_list_take_pair(&pairs, &key, &value);
        ok = append_resource_attribute(&resource, (label){key, value, 0});
    }
    ok = ok && protobuf_begin_field(out, FIELD_RESOURCE, resource.size) &&
         buffer_append(out, resource.bytes, resource.size);
    buffer_free(&resource);
    return ok;
}

static const buffer *segment_at(const otlp_encoder *enc, size_t index)
{
    return index < SEGMENT_TABLES ? &enc->segments[index]
                                  : &enc->dictionary.tables[index - SEGMENT_TABLES].keys;
}

static size_t size_of_segments(const otlp_encoder *enc, size_t first, size_t end)
{
    size_t size = 0;
    for (size_t i = first; i < end; i++) {
        size += segment_at(enc, i)->size;
    }
    return size;
}

/* Nests each profile, and the dictionary, in its enclosing messages, now that sizes are known. */
static bool write_field_headers(otlp_encoder *enc)
{
    bool ok = protobuf_begin_field(&enc->segments[SEGMENT_DICTIONARY], FIELD_DICTIONARY,
                                   size_of_segments(enc, SEGMENT_TABLES, SEGMENTS));
    for (size_t column = 0; ok && column < (size_t)enc->types.count; column++) {
        buffer *profile = profile_of(enc, column);
        ok = protobuf_begin_field(profile - 1, FIELD_PROFILES, profile->size);
    }
    size_t profiles = size_of_segments(enc, SEGMENT_PROFILES, SEGMENT_DICTIONARY);

    Otlp__Scope scope = {MESSAGE(otlp__scope), .name = protobuf_bytes(TEXT("ddprof-native"))};
    scope.version = protobuf_bytes(enc->options.version);
    Otlp__ScopeProfiles scoped = {MESSAGE(otlp__scope_profiles), .scope = &scope};
    buffer inner = {0};
    buffer *head = &enc->segments[SEGMENT_HEAD];
    ok = ok && append_resource(&inner, enc->options.resource) &&
         protobuf_begin_field(&inner, FIELD_SCOPE_PROFILES,
                              protobuf_c_message_get_packed_size(&scoped.base) + profiles) &&
         protobuf_append(&inner, &scoped.base) &&
         protobuf_begin_field(head, FIELD_RESOURCE_PROFILES, inner.size + profiles) &&
         buffer_append(head, inner.bytes, inner.size);
    buffer_free(&inner);
    return ok;
}

static int sum_some(otlp_encoder *enc)
{
    size_t rows = window_row_count(enc->win);
    for (int i = 0; i < STEP_ROWS && enc->next < rows; i++) {
        add_row(enc, window_row_at(enc->win, enc->next++));
    }
    if (enc->next == rows) {
        enc->stage = STAGE_PACKING;
        enc->next = 0;
    }
    return EAGAIN;
}

static int pack_some(otlp_encoder *enc)
{
    for (int i = 0; i < STEP_ROWS && enc->next < enc->sums.count; i++) {
        pack_sum(enc, (uint32_t)enc->next++);
    }
    if (enc->next < enc->sums.count) {
        return EAGAIN;
    }
    enc->stage = STAGE_WRITING;
    enc->next = 0;
    enc->is_out_of_memory |= !write_field_headers(enc);
    if (enc->options.is_compressed) {
        gzip_open(&enc->gzip);
    }
    return size_of_segments(enc, 0, SEGMENTS) > MAX_REQUEST_BYTES ? EFBIG : EAGAIN;
}

static int write_some(otlp_encoder *enc, buffer *out)
{
    while (enc->next < SEGMENTS && enc->offset == segment_at(enc, enc->next)->size) {
        enc->next++;
        enc->offset = 0;
    }
    if (enc->next >= SEGMENTS) {
        *out = buffer_take(&enc->plain);
        return enc->options.is_compressed ? gzip_finish(&enc->gzip, out) : 0;
    }
    const buffer *segment = segment_at(enc, enc->next);
    size_t size =
        segment->size - enc->offset < STEP_BYTES ? segment->size - enc->offset : STEP_BYTES;
    if (enc->options.is_compressed) {
        gzip_write_bytes(&enc->gzip, segment->bytes + enc->offset, size);
    } else {
        enc->is_out_of_memory |= !buffer_append(&enc->plain, segment->bytes + enc->offset, size);
    }
    enc->offset += size;
    return EAGAIN;
}

static int step(otlp_encoder *enc, buffer *out)
{
    if (enc->is_out_of_memory || enc->dictionary.is_out_of_memory) {
        return ENOMEM;
    }
    if (enc->stage == STAGE_SUMMING) {
        return sum_some(enc);
    }
    return enc->stage == STAGE_PACKING ? pack_some(enc) : write_some(enc, out);
}

static otlp_encoder *new_encoder(const window *win, const otlp_options *options)
{
    otlp_encoder *enc = private_calloc(1, sizeof *enc);
    if (enc != NULL) {
        enc->win = win;
        enc->options = *options;
        enc->types = window_types(win);
        otlp_dictionary_open(&enc->dictionary, win, options->module_names);
        for (size_t column = 0; column < (size_t)enc->types.count; column++) {
            begin_profile(enc, column);
        }
    }
    return enc;
}

int otlp_encode_step(otlp_encoder **state, const window *win, const otlp_options *options,
                     buffer *out)
{
    if (*state == NULL) {
        *state = new_encoder(win, options);
    }
    int error = *state == NULL ? ENOMEM : step(*state, out);
    if (error != EAGAIN) {
        otlp_encoder_free(*state);
        *state = NULL;
    }
    return error;
}

void otlp_encoder_free(otlp_encoder *encoder)
{
    if (encoder == NULL) {
        return;
    }
    otlp_dictionary_close(&encoder->dictionary);
    intern_table_free(&encoder->contexts);
    addr_map_free(&encoder->context_of_labels);
    intern_table_free(&encoder->sums);
    for (size_t i = 0; i < SEGMENT_TABLES; i++) {
        buffer_free(&encoder->segments[i]);
    }
    gzip_close(&encoder->gzip);
    buffer_free(&encoder->plain);
    private_free(encoder);
}
