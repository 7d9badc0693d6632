/* Samples with the same stack, attributes and link are summed, and carry no timestamps. That is the
 * only shape that every receiver accepts: Pyroscope refuses a sample with several values. */
#include "export/encode/otlp_request.h"

#include "base/addr_map.h"
#include "base/private_heap.h"
#include "base/unique_bits.h"
#include "export/encode/gzip.h"
#include "export/encode/otlp_dictionary.h"
#include "os/self.h"

#include <errno.h>
#include <stdlib.h>

enum {
    STEP_ROWS = 256,
    STEP_BYTES = 32 << 10,
    FIELD_RESOURCE_PROFILES = 1,
    FIELD_DICTIONARY = 2,
    FIELD_RESOURCE = 1,
    FIELD_SCOPE_PROFILES = 2,
    FIELD_PROFILES = 2,
};

/* By default a Collector takes 20 MiB unpacked, and 4 MiB from another Collector. Pyroscope is the
 * strictest. It turns each profile into a pprof, in which every sample repeats its stack, and takes
 * 2 MB and 16,000 samples of that. So a request is measured by the size of such a pprof. */
enum {
    FULL_BYTES = 1500000, /* leaves room for the sample that crosses this limit */
    BYTES_PER_FRAME = 3,
    BYTES_PER_ATTRIBUTE = 12,
    BYTES_PER_SAMPLE = 100,
};
_Static_assert(FULL_BYTES / BYTES_PER_SAMPLE < 16000, "Pyroscope would refuse so many samples");

/* The request is the concatenation of these segments. */
enum {
    SEGMENT_HEAD = 0,     /* all that comes before the first profile */
    SEGMENT_PROFILES = 1, /* for each column: a field header, and then its profile */
    SEGMENT_DICTIONARY = SEGMENT_PROFILES + (2 * SAMPLE_TYPE_COUNT), /* its field header */
    SEGMENT_TABLES = SEGMENT_DICTIONARY + 1,
    SEGMENTS = SEGMENT_TABLES + OTLP_TABLES,
};

typedef struct {
    int32_t stack;
    uint32_t context;
} sum_key;

typedef struct {
    int64_t values[SAMPLE_TYPE_COUNT];
} sum;

struct otlp_request {
    otlp_request_plan plan;
    sample_type_list types; /* one for each column */
    bool has_column[SAMPLE_TYPE_COUNT];
    otlp_dictionary dictionary;
    bool is_out_of_memory;
    bool is_packed;
    size_t next;   /* the next sum to pack, and then the next segment to write */
    size_t offset; /* within the segment */

    intern_table contexts; /* int32_t[]: a link, and then the sorted attributes */
    addr_map context_of_labels;
    intern_table sums;   /* from sum_key to sum */
    size_t sample_bytes; /* what they count for towards FULL_BYTES */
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

static uint32_t context_of(otlp_request *req, labels_id id)
{
    uint32_t known;
    if (id_memo_get(&req->context_of_labels, id, &known)) {
        return known;
    }
    translated_labels *labels = &req->labels;
    translate_labels(req->plan.win, id, LABEL_FORMAT_OTLP, labels);
    int32_t indices[1 + MAX_STORED_LABELS];
    indices[0] = otlp_link(&req->dictionary, labels->trace_id, labels->span_id);
    for (size_t i = 0; i < labels->count; i++) {
        indices[1 + i] = otlp_attribute(&req->dictionary, labels->labels[i]);
    }
    qsort(indices + 1, labels->count, sizeof *indices, compare_indices);
    uint32_t context =
        intern_table_add(&req->contexts, indices, (1 + labels->count) * sizeof *indices, UNCAPPED);
    req->is_out_of_memory |= context == INTERN_FULL;
    return id_memo_put(&req->context_of_labels, id, context);
}

void otlp_request_add(otlp_request *req, const sample_row *row)
{
    static const sum nothing;
    if (memcmp(row->values, nothing.values, sizeof row->values) == 0) {
        return; /* it would leave entries in the dictionary that no sample refers to */
    }
    sum_key key = {otlp_stack(&req->dictionary, row->stack), context_of(req, row->labels)};
    sum *total = intern_table_value(&req->sums, &key, sizeof key, sizeof *total, UNCAPPED);
    req->is_out_of_memory |= total == NULL;
    if (req->is_out_of_memory) {
        return;
    }
    for (int type = 0; type < SAMPLE_TYPE_COUNT; type++) {
        total->values[type] += row->values[type];
    }
    size_t depth;
    size_t context_bytes;
    window_stack_at(req->plan.win, row->stack, &depth);
    intern_table_key(&req->contexts, key.context, &context_bytes);
    req->sample_bytes += BYTES_PER_SAMPLE + (depth * BYTES_PER_FRAME) +
                         (context_bytes / sizeof(int32_t) * BYTES_PER_ATTRIBUTE);
}

static buffer *profile_of(otlp_request *req, size_t column)
{
    return &req->segments[SEGMENT_PROFILES + (2 * column) + 1];
}

static Otlp__ValueType value_type(otlp_request *req, const char *name, const char *unit)
{
    Otlp__ValueType type = OTLP__VALUE_TYPE__INIT;
    type.type_strindex = otlp_string(&req->dictionary, text_of(name));
    type.unit_strindex = otlp_string(&req->dictionary, text_of(unit));
    return type;
}

static void begin_profile(otlp_request *req, size_t column)
{
    const sample_type *names = &SAMPLE_TYPES[req->types.ids[column]];
    const window_summary *summary = window_summary_of(req->plan.win);
    Otlp__ValueType type = value_type(req, names->otlp.name, names->unit);
    Otlp__ValueType period_type = value_type(req, names->otlp.period_name, names->otlp.period_unit);
    uint64_t id[2] = {unique_bits(), unique_bits() | 1};
    Otlp__Profile piece = OTLP__PROFILE__INIT;
    piece.sample_type = &type;
    piece.time_unix_nano = (uint64_t)(summary->start_unix_ns + req->plan.delay_ns);
    piece.duration_nano = (uint64_t)summary->duration_ns;
    piece.period_type = &period_type;
    piece.period = req->types.ids[column] == TYPE_CPU_SAMPLES ? req->plan.cpu_per_sample_ns
                                                              : summary->periods[names->group];
    piece.profile_id = (ProtobufCBinaryData){sizeof id, (uint8_t *)id};
    req->is_out_of_memory |= !protobuf_append(profile_of(req, column), &piece.base);
}

/* An occasional type gets its column at its first value, so that its profile is never empty. */
static void add_column(otlp_request *req, int type)
{
    if (!req->has_column[type]) {
        req->has_column[type] = true;
        req->types.ids[req->types.count] = type;
        begin_profile(req, (size_t)req->types.count++);
    }
}

static void pack_sum(otlp_request *req, uint32_t id)
{
    const sum_key *key = intern_table_key(&req->sums, id, NULL);
    size_t size;
    int32_t *context = (int32_t *)intern_table_key(&req->contexts, key->context, &size);
    Otlp__Sample message = {MESSAGE(otlp__sample),
                            .stack_index = key->stack,
                            .link_index = context[0],
                            .n_attribute_indices = (size / sizeof *context) - 1,
                            .attribute_indices = context + 1,
                            .n_values = 1};
    Otlp__Profile piece = {MESSAGE(otlp__profile), ONE(samples, &message)};
    int64_t *values = BUFFER_ITEMS(req->sums.values, sum)[id].values;
    for (int type = 0; type < SAMPLE_TYPE_COUNT; type++) {
        if (values[type] != 0 && sample_group_is_occasional(SAMPLE_TYPES[type].group)) {
            add_column(req, type);
        }
    }
    for (size_t column = 0; column < (size_t)req->types.count; column++) {
        message.values = &values[req->types.ids[column]];
        if (*message.values != 0) {
            req->is_out_of_memory |= !protobuf_append(profile_of(req, column), &piece.base);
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

static const buffer *segment_at(const otlp_request *req, size_t index)
{
    return index < SEGMENT_TABLES ? &req->segments[index]
                                  : &req->dictionary.tables[index - SEGMENT_TABLES].keys;
}

static size_t size_of_segments(const otlp_request *req, size_t first, size_t end)
{
    size_t size = 0;
    for (size_t i = first; i < end; i++) {
        size += segment_at(req, i)->size;
    }
    return size;
}

/* Nests each profile, and the dictionary, in its enclosing messages, now that sizes are known. */
static bool write_field_headers(otlp_request *req)
{
    bool ok = protobuf_begin_field(&req->segments[SEGMENT_DICTIONARY], FIELD_DICTIONARY,
                                   size_of_segments(req, SEGMENT_TABLES, SEGMENTS));
    for (size_t column = 0; ok && column < (size_t)req->types.count; column++) {
        buffer *profile = profile_of(req, column);
        ok = protobuf_begin_field(profile - 1, FIELD_PROFILES, profile->size);
    }
    size_t profiles = size_of_segments(req, SEGMENT_PROFILES, SEGMENT_DICTIONARY);

    Otlp__Scope scope = {MESSAGE(otlp__scope), .name = protobuf_bytes(TEXT("ddprof-native"))};
    scope.version = protobuf_bytes(req->plan.options.version);
    Otlp__ScopeProfiles scoped = {MESSAGE(otlp__scope_profiles), .scope = &scope};
    buffer inner = {0};
    buffer *head = &req->segments[SEGMENT_HEAD];
    ok = ok && append_resource(&inner, req->plan.options.resource) &&
         protobuf_begin_field(&inner, FIELD_SCOPE_PROFILES,
                              protobuf_c_message_get_packed_size(&scoped.base) + profiles) &&
         protobuf_append(&inner, &scoped.base) &&
         protobuf_begin_field(head, FIELD_RESOURCE_PROFILES, inner.size + profiles) &&
         buffer_append(head, inner.bytes, inner.size);
    buffer_free(&inner);
    return ok;
}

static int pack_some(otlp_request *req)
{
    for (int i = 0; i < STEP_ROWS && req->next < req->sums.count; i++) {
        pack_sum(req, (uint32_t)req->next++);
    }
    if (req->next < req->sums.count) {
        return EAGAIN;
    }
    req->is_packed = true;
    req->next = 0;
    req->is_out_of_memory |= !write_field_headers(req);
    if (req->plan.options.is_compressed) {
        gzip_open(&req->gzip);
    }
    return EAGAIN;
}

static int write_some(otlp_request *req, buffer *out)
{
    while (req->next < SEGMENTS && req->offset == segment_at(req, req->next)->size) {
        req->next++;
        req->offset = 0;
    }
    if (req->next >= SEGMENTS) {
        *out = buffer_take(&req->plain);
        return req->plan.options.is_compressed ? gzip_finish(&req->gzip, out) : 0;
    }
    const buffer *segment = segment_at(req, req->next);
    size_t size =
        segment->size - req->offset < STEP_BYTES ? segment->size - req->offset : STEP_BYTES;
    if (req->plan.options.is_compressed) {
        gzip_write_bytes(&req->gzip, segment->bytes + req->offset, size);
    } else {
        req->is_out_of_memory |= !buffer_append(&req->plain, segment->bytes + req->offset, size);
    }
    req->offset += size;
    return EAGAIN;
}

otlp_request *otlp_request_new(const otlp_request_plan *plan)
{
    otlp_request *req = private_calloc(1, sizeof *req);
    if (req != NULL) {
        req->plan = *plan;
        otlp_dictionary_open(&req->dictionary, plan->win, plan->options.module_names);
        sample_type_list all = window_types(plan->win);
        for (int i = 0; i < all.count; i++) {
            if (!sample_group_is_occasional(SAMPLE_TYPES[all.ids[i]].group)) {
                add_column(req, all.ids[i]);
            }
        }
    }
    return req;
}

bool otlp_request_is_full(const otlp_request *req)
{
    return size_of_segments(req, SEGMENT_TABLES, SEGMENTS) + req->sample_bytes >= FULL_BYTES;
}

int otlp_request_write_step(otlp_request *req, buffer *out)
{
    if (req->is_out_of_memory || req->dictionary.is_out_of_memory) {
        return ENOMEM;
    }
    return req->is_packed ? write_some(req, out) : pack_some(req);
}

void otlp_request_free(otlp_request *req)
{
    if (req == NULL) {
        return;
    }
    otlp_dictionary_close(&req->dictionary);
    intern_table_free(&req->contexts);
    addr_map_free(&req->context_of_labels);
    intern_table_free(&req->sums);
    for (size_t i = 0; i < SEGMENT_TABLES; i++) {
        buffer_free(&req->segments[i]);
    }
    gzip_close(&req->gzip);
    buffer_free(&req->plain);
    private_free(req);
}
