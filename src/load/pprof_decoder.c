/* The field numbers come from the descriptors that protoc-c generates from profile.proto. Its
 * parser is not used: that allocates for every label, has no limits, and names no cause. */
#include "load/pprof_decoder.h"

#include "profile.pb-c.h"

#include <string.h>

/* A record holds the leading fields of a message, which are all numbers. This is how many. */
enum {
    MAPPING_FIELDS = 1,
    VALUE_TYPE_FIELDS = 2,
    LINE_FIELDS = 3,
    LOCATION_FIELDS = 3,
    LABEL_FIELDS = 4,
    FUNCTION_FIELDS = 5,
};

typedef union {
    uint64_t fields[FUNCTION_FIELDS]; /* the longest */
    struct {
        int64_t key, string, number;
    } label;
} record;

typedef struct {
    const uint8_t *at;
    const uint8_t *end;
} cursor;

typedef struct {
    uint64_t number;
    bool is_varint;
    uint64_t value; /* of a varint */
    cursor content; /* for a varint, its own bytes, so that it reads as a packed field of one */
} field;

/* Returns whether all is still well. If `condition` is the first to fail, `failure` is kept. */
static inline bool require(pprof_decoder *decoder, bool condition, pprof_status failure)
{
    if (!condition && decoder->status == PPROF_OK) {
        decoder->status = failure;
    }
    return decoder->status == PPROF_OK;
}

static inline bool read_varint(pprof_decoder *decoder, cursor *in, uint64_t *out)
{
    *out = 0;
    for (unsigned shift = 0; shift < 70; shift += 7) {
        if (in->at == in->end) {
            return require(decoder, false, PPROF_TRUNCATED);
        }
        uint8_t byte = *in->at++;
        *out |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return require(decoder, false, PPROF_LONG_NUMBER);
}

/* False at the end of `in`, and after any failure. */
static inline bool next_field(pprof_decoder *decoder, cursor *in, field *out)
{
    uint64_t key;
    if (in->at == in->end || !read_varint(decoder, in, &key) ||
        !require(decoder, key >> 3 != 0, PPROF_FIELD_ZERO)) {
        return false;
    }
    unsigned wire = key & 7;
    uint64_t size = 0;
    *out = (field){.number = key >> 3, .content.at = in->at};
    if (wire == PROTOBUF_C_WIRE_TYPE_VARINT) {
        out->is_varint = read_varint(decoder, in, &out->value);
    } else if (wire == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
        read_varint(decoder, in, &size);
        out->content.at = in->at;
    } else if (wire == PROTOBUF_C_WIRE_TYPE_64BIT || wire == PROTOBUF_C_WIRE_TYPE_32BIT) {
        size = wire == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;
        out->number = 0; /* pprof has no fixed-width field, so this is skipped as unknown */
    } else {
        require(decoder, false, PPROF_UNKNOWN_WIRE_TYPE);
    }
    if (!require(decoder, size <= (size_t)(in->end - in->at), PPROF_TRUNCATED)) {
        return false;
    }
    out->content.end = in->at += size;
    return true;
}

/* The field's offset in the generated struct, by which code can name it. 0 if it is unknown. */
static inline size_t member_of(const ProtobufCMessageDescriptor *message, const field *part)
{
    for (unsigned i = 0; i < message->n_fields; i++) {
        if (message->fields[i].id == part->number) {
            return message->fields[i].offset;
        }
    }
    return 0;
}

static inline record read_record(pprof_decoder *decoder, const field *message, size_t count)
{
    record result = {0};
    field part;
    require(decoder, !message->is_varint, PPROF_NOT_A_MESSAGE);
    for (cursor in = message->content; next_field(decoder, &in, &part);) {
        if (part.number >= 1 && part.number <= count) {
            require(decoder, part.is_varint, PPROF_NOT_A_NUMBER);
            result.fields[part.number - 1] = part.value;
        }
    }
    return result;
}

/* Faster than buffer_append(), which matters as this runs for every frame of every sample. */
static inline bool append_number(pprof_decoder *decoder, buffer *to, uint64_t number)
{
    if (to->size + sizeof number > to->capacity && !buffer_reserve(to, sizeof number)) {
        return require(decoder, false, PPROF_NO_MEMORY);
    }
    memcpy(to->bytes + to->size, &number, sizeof number);
    to->size += sizeof number;
    return true;
}

static void append_packed(pprof_decoder *decoder, buffer *to, cursor in, size_t max_count,
                          pprof_status at_cap)
{
    uint64_t number;
    while (in.at < in.end && read_varint(decoder, &in, &number) &&
           require(decoder, to->size / sizeof number < max_count, at_cap)) {
        append_number(decoder, to, number);
    }
}

static void append_record(pprof_decoder *decoder, buffer *to, const field *message, size_t count)
{
    record added = read_record(decoder, message, count);
    require(decoder, buffer_append(to, &added, count * sizeof(uint64_t)), PPROF_NO_MEMORY);
}

/* Adds the key to `table`, and appends its id to `ids`. */
static void intern(pprof_decoder *decoder, buffer *ids, intern_table *table, const void *key,
                   size_t size, size_t max_bytes, pprof_status at_cap)
{
    intern_cap cap = {UINT32_MAX, max_bytes < UINT32_MAX ? (uint32_t)max_bytes : UINT32_MAX};
    uint32_t id = intern_table_add(table, size > 0 ? key : "", size, cap);
    require(decoder, id != INTERN_FULL || table->keys.size + size <= cap.bytes, at_cap);
    require(decoder, id != INTERN_FULL && buffer_append(ids, &id, sizeof id), PPROF_NO_MEMORY);
}

/* The first timestamp goes to `end`. As a label, it would make every sample's set distinct. */
static void read_label(pprof_decoder *decoder, const field *message, int64_t *end)
{
    record found = read_record(decoder, message, LABEL_FIELDS);
    size_t size = LABEL_FIELDS * sizeof(uint64_t);
    if (decoder->timestamp_key != 0 && found.label.key == decoder->timestamp_key && *end == 0 &&
        found.label.string == 0 && found.label.number > 0) {
        *end = found.label.number;
    } else {
        intern(decoder, &decoder->label_set, &decoder->labels, &found, size,
               decoder->max_entries * size, PPROF_TOO_MANY_ENTRIES);
    }
}

static void read_sample(pprof_decoder *decoder, cursor in)
{
    buffer *columns = decoder->columns;
    buffer *stack = &decoder->stack;
    buffer *label_set = &decoder->label_set;
    stack->size = label_set->size = 0;
    int64_t end = 0;
    size_t values = 0;
    for (field part; next_field(decoder, &in, &part);) {
        size_t member = member_of(&pprof__sample__descriptor, &part);
        if (member == offsetof(Pprof__Sample, label)) {
            read_label(decoder, &part, &end);
        } else if (member == offsetof(Pprof__Sample, location_id)) {
            append_packed(decoder, stack, part.content, decoder->max_frames, PPROF_TOO_MANY_FRAMES);
        } else if (member == offsetof(Pprof__Sample, value)) {
            cursor *packed = &part.content;
            for (uint64_t value;
                 packed->at < packed->end && read_varint(decoder, packed, &value);) {
                if (values++ < PPROF_MAX_TYPES) {
                    append_number(decoder, &columns[2 + values], value);
                }
            }
        }
    }
    if (columns[0].size == 0 || values < decoder->fewest_values) {
        decoder->fewest_values = values;
    }
    decoder->most_values = values > decoder->most_values ? values : decoder->most_values;
    intern(decoder, &columns[0], &decoder->stacks, stack->bytes, stack->size,
           decoder->max_frames * sizeof(uint64_t), PPROF_TOO_MANY_FRAMES);
    intern(decoder, &columns[1], &decoder->label_sets, label_set->bytes, label_set->size,
           UINT32_MAX, PPROF_TOO_MANY_ENTRIES);
    append_number(decoder, &columns[2], (uint64_t)end);
}

/* A location's record ends with the number of its lines. */
static void read_location(pprof_decoder *decoder, buffer *table, const field *message)
{
    size_t lines_before = decoder->line_count;
    append_record(decoder, table, message, LOCATION_FIELDS);
    field part;
    for (cursor in = message->content; next_field(decoder, &in, &part);) {
        if (member_of(&pprof__location__descriptor, &part) == offsetof(Pprof__Location, line)) {
            require(decoder, ++decoder->line_count <= decoder->max_entries, PPROF_TOO_MANY_ENTRIES);
            append_record(decoder, &decoder->lines, &part, LINE_FIELDS);
        }
    }
    append_number(decoder, table, decoder->line_count - lines_before);
}

static void read_string(pprof_decoder *decoder, buffer *table, cursor string)
{
    size_t size = (size_t)(string.end - string.at);
    if (decoder->timestamp_key < 0 && size == strlen(decoder->timestamp_label) &&
        memcmp(string.at, decoder->timestamp_label, size) == 0) {
        decoder->timestamp_key = (long long)(table->size / sizeof(uint32_t));
    }
    intern(decoder, table, &decoder->strings, string.at, size, UINT32_MAX, PPROF_TOO_MANY_ENTRIES);
}

static void read_profile_field(pprof_decoder *decoder, const field *part)
{
    buffer *table = &decoder->tables[part->number];
    switch (member_of(&pprof__profile__descriptor, part)) {
    case 0:
        break;
    case offsetof(Pprof__Profile, sample):
        decoder->skipped |= decoder->timestamp_key < 0;
        if (require(decoder, !part->is_varint, PPROF_NOT_A_MESSAGE) && !decoder->skipped) {
            read_sample(decoder, part->content);
        }
        break;
    case offsetof(Pprof__Profile, string_table):
        require(decoder, !part->is_varint, PPROF_NOT_A_MESSAGE);
        read_string(decoder, table, part->content);
        break;
    case offsetof(Pprof__Profile, location):
        read_location(decoder, table, part);
        break;
    case offsetof(Pprof__Profile, function):
        append_record(decoder, table, part, FUNCTION_FIELDS);
        break;
    case offsetof(Pprof__Profile, mapping):
        append_record(decoder, table, part, MAPPING_FIELDS);
        break;
    case offsetof(Pprof__Profile, sample_type):
    case offsetof(Pprof__Profile, period_type):
        append_record(decoder, table, part, VALUE_TYPE_FIELDS);
        break;
    case offsetof(Pprof__Profile, comment):
        append_packed(decoder, table, part->content, decoder->max_entries, PPROF_TOO_MANY_ENTRIES);
        break;
    default:
        require(decoder, part->is_varint, PPROF_NOT_A_NUMBER);
        append_number(decoder, table, part->value);
    }
}

void pprof_decoder_feed(pprof_decoder *decoder, const void *bytes, size_t size)
{
    buffer *pending = &decoder->pending;
    if (size == 0 || !require(decoder, buffer_append(pending, bytes, size), PPROF_NO_MEMORY)) {
        return;
    }
    cursor in = {pending->bytes, pending->bytes + pending->size};
    const uint8_t *unread = in.at;
    for (field part; next_field(decoder, &in, &part); unread = in.at) {
        require(decoder, ++decoder->entry_count <= decoder->max_entries, PPROF_TOO_MANY_ENTRIES);
        if (part.number < PPROF_TABLES) {
            read_profile_field(decoder, &part);
        }
        if (decoder->status != PPROF_OK) {
            return;
        }
    }
    if (decoder->status == PPROF_TRUNCATED) { /* the next chunk may complete this field */
        decoder->status = PPROF_OK;
    }
    pending->size = (size_t)(in.end - unread);
    if (unread != pending->bytes) {
        memmove(pending->bytes, unread, pending->size);
    }
}

pprof_status pprof_decoder_finish(pprof_decoder *decoder)
{
    require(decoder, decoder->pending.size == 0, PPROF_TRUNCATED);
    return decoder->status;
}

void pprof_decoder_free(pprof_decoder *decoder)
{
    for (size_t i = 0; i < PPROF_TABLES; i++) {
        buffer_free(&decoder->tables[i]);
    }
    for (size_t i = 0; i < PPROF_COLUMNS; i++) {
        buffer_free(&decoder->columns[i]);
    }
    buffer_free(&decoder->lines);
    buffer_free(&decoder->pending);
    buffer_free(&decoder->stack);
    buffer_free(&decoder->label_set);
    intern_table_free(&decoder->strings);
    intern_table_free(&decoder->stacks);
    intern_table_free(&decoder->labels);
    intern_table_free(&decoder->label_sets);
}
