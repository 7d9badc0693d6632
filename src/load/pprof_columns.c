/* protobuf-c would unpack the whole file at once, with an allocation for every label. */
#include "load/pprof_columns.h"

#include <string.h>

enum {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,
};

enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE = 2,
    PROFILE_STRING = 6,
    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUES = 2,
    SAMPLE_LABEL = 3,
};

enum {
    LABEL_KEY,
    LABEL_STRING,
    LABEL_NUMBER,
    LABEL_UNIT,
    LABEL_FIELDS
};

typedef struct {
    const uint8_t *at;
    const uint8_t *end;
} cursor;

typedef struct {
    uint64_t number;
    unsigned wire;
    uint64_t value; /* of a varint */
    cursor content; /* a varint's is its own bytes, so it reads as a packed field of one */
} field;

static inline pprof_status read_varint(cursor *in, uint64_t *out)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 70; shift += 7) {
        if (in->at == in->end) {
            return PPROF_CUT;
        }
        uint8_t byte = *in->at++;
        number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            *out = number;
            return PPROF_OK;
        }
    }
    return PPROF_LONG_NUMBER;
}

static inline pprof_status read_field(cursor *in, field *out)
{
    uint64_t key;
    pprof_status status = read_varint(in, &key);
    if (status != PPROF_OK) {
        return status;
    }
    *out = (field){.number = key >> 3, .wire = key & 7, .content.at = in->at};
    if (out->number == 0) {
        return PPROF_FIELD_ZERO;
    }
    uint64_t size = 0;
    if (out->wire == WIRE_VARINT) {
        status = read_varint(in, &out->value);
    } else if (out->wire == WIRE_BYTES) {
        status = read_varint(in, &size);
        out->content.at = in->at;
    } else if (out->wire == WIRE_FIXED64 || out->wire == WIRE_FIXED32) {
        size = out->wire == WIRE_FIXED64 ? 8 : 4;
        out->number = 0; /* pprof has no such field, so it is skipped as unknown */
    } else {
        return PPROF_UNKNOWN_WIRE_TYPE;
    }
    if (status != PPROF_OK) {
        return status;
    }
    if (size > (size_t)(in->end - in->at)) {
        return PPROF_CUT;
    }
    out->content.end = in->at += size;
    return PPROF_OK;
}

static pprof_status append(buffer *to, const void *bytes, size_t size)
{
    return buffer_append(to, bytes, size) ? PPROF_OK : PPROF_NO_MEMORY;
}

/* Appends the key's id to `ids`. */
static pprof_status intern(intern_table *table, const void *key, size_t size, size_t max_bytes,
                           pprof_status at_cap, buffer *ids)
{
    intern_cap cap = {UINT32_MAX, max_bytes < UINT32_MAX ? (uint32_t)max_bytes : UINT32_MAX};
    uint32_t id = intern_table_add(table, size > 0 ? key : "", size, cap);
    if (id == INTERN_FULL) {
        return table->keys.size + size > cap.bytes ? at_cap : PPROF_NO_MEMORY;
    }
    return append(ids, &id, sizeof id);
}

static pprof_status read_locations(pprof_columns *reader, cursor in)
{
    buffer *stack = &reader->stack;
    while (in.at < in.end) {
        uint64_t id;
        pprof_status status = read_varint(&in, &id);
        if (status != PPROF_OK) {
            return status;
        }
        if (stack->size / sizeof id >= reader->max_frames) {
            return PPROF_TOO_MANY_FRAMES;
        }
        if (stack->size + sizeof id > stack->capacity && !buffer_reserve(stack, sizeof id)) {
            return PPROF_NO_MEMORY;
        }
        memcpy(stack->bytes + stack->size, &id, sizeof id);
        stack->size += sizeof id;
    }
    return PPROF_OK;
}

static pprof_status read_values(pprof_columns *reader, cursor in)
{
    pprof_status status = PPROF_OK;
    for (; status == PPROF_OK && in.at < in.end; reader->values_seen++) {
        uint64_t value;
        status = read_varint(&in, &value);
        if (status == PPROF_OK && reader->values_seen < reader->types) {
            status = append(&reader->values[reader->values_seen], &value, sizeof value);
        }
    }
    return status;
}

/* Timestamps never repeat, so each would make a label set of its own. The first goes to `end`. */
static pprof_status read_label(pprof_columns *reader, const field *message, uint64_t *end)
{
    if (message->wire != WIRE_BYTES) {
        return PPROF_NOT_A_MESSAGE;
    }
    uint64_t label[LABEL_FIELDS] = {0};
    for (cursor in = message->content; in.at < in.end;) {
        field part;
        pprof_status status = read_field(&in, &part);
        if (status != PPROF_OK) {
            return status;
        }
        if (part.number >= 1 && part.number <= LABEL_FIELDS) {
            if (part.wire != WIRE_VARINT) {
                return PPROF_NOT_A_NUMBER;
            }
            label[part.number - 1] = part.value;
        }
    }
    if (reader->timestamp_key != 0 && label[LABEL_KEY] == reader->timestamp_key && *end == 0 &&
        label[LABEL_STRING] == 0 && (int64_t)label[LABEL_NUMBER] > 0) {
        *end = label[LABEL_NUMBER];
        return PPROF_OK;
    }
    return intern(&reader->labels, label, sizeof label, reader->max_entries * sizeof label,
                  PPROF_TOO_MANY_ENTRIES, &reader->label_set);
}

static pprof_status read_sample(pprof_columns *reader, cursor in)
{
    uint64_t end = 0;
    reader->stack.size = reader->label_set.size = reader->values_seen = 0;
    pprof_status status = PPROF_OK;
    while (status == PPROF_OK && in.at < in.end) {
        field part;
        status = read_field(&in, &part);
        if (status != PPROF_OK) {
            break;
        }
        if (part.number == SAMPLE_LABEL) {
            status = read_label(reader, &part, &end);
        } else if (part.number == SAMPLE_LOCATIONS) {
            status = read_locations(reader, part.content);
        } else if (part.number == SAMPLE_VALUES) {
            status = read_values(reader, part.content);
        }
    }
    if (status == PPROF_OK && reader->values_seen != reader->types) {
        status = PPROF_VALUE_COUNT;
    }
    if (status == PPROF_OK) {
        status = intern(&reader->stacks, reader->stack.bytes, reader->stack.size,
                        reader->max_frames * sizeof(uint64_t), PPROF_TOO_MANY_FRAMES,
                        &reader->stack_ids);
    }
    if (status == PPROF_OK) {
        status = intern(&reader->label_sets, reader->label_set.bytes, reader->label_set.size,
                        UINT32_MAX, PPROF_TOO_MANY_ENTRIES, &reader->label_ids);
    }
    return status == PPROF_OK ? append(&reader->ends, &end, sizeof end) : status;
}

static void learn_from(pprof_columns *reader, const field *part)
{
    static const char key[] = "end_timestamp_ns";
    reader->types_seen += part->number == PROFILE_SAMPLE_TYPE;
    if (part->number == PROFILE_STRING) {
        if (reader->timestamp_key == 0 && part->content.end - part->content.at == sizeof key - 1 &&
            memcmp(part->content.at, key, sizeof key - 1) == 0) {
            reader->timestamp_key = reader->strings_seen;
        }
        reader->strings_seen++;
    }
}

static pprof_status take_field(pprof_columns *reader, const field *part, const uint8_t *start)
{
    if (++reader->entries > reader->max_entries) {
        return PPROF_TOO_MANY_ENTRIES;
    }
    if (part->number != PROFILE_SAMPLE) {
        if (reader->types == 0) {
            learn_from(reader, part);
        }
        return append(&reader->rest, start, (size_t)(part->content.end - start));
    }
    if (part->wire != WIRE_BYTES) {
        return PPROF_NOT_A_MESSAGE;
    }
    if (reader->types == 0 && !reader->skipped) {
        reader->learnt = reader->timestamp_key != 0 && reader->types_seen > 0 &&
                         reader->types_seen <= PPROF_MAX_TYPES;
        reader->skipped = !reader->learnt;
        reader->types = reader->learnt ? reader->types_seen : 0;
    }
    pprof_status status = reader->skipped ? PPROF_OK : read_sample(reader, part->content);
    if (status == PPROF_VALUE_COUNT && reader->learnt) { /* more types may follow */
        reader->skipped = true;
        return PPROF_OK;
    }
    return status;
}

pprof_status pprof_columns_feed(pprof_columns *reader, const void *bytes, size_t size)
{
    buffer *pending = &reader->pending;
    if (size == 0) {
        return PPROF_OK;
    }
    if (!buffer_append(pending, bytes, size)) {
        return PPROF_NO_MEMORY;
    }
    cursor in = {pending->bytes, pending->bytes + pending->size};
    for (;;) {
        const uint8_t *start = in.at;
        field part;
        pprof_status status = read_field(&in, &part);
        if (status == PPROF_CUT) {
            pending->size = (size_t)(in.end - start);
            if (start != pending->bytes) {
                memmove(pending->bytes, start, pending->size);
            }
            return PPROF_OK;
        }
        if (status == PPROF_OK) {
            status = take_field(reader, &part, start);
        }
        if (status != PPROF_OK) {
            return status;
        }
    }
}

pprof_status pprof_columns_end(const pprof_columns *reader)
{
    return reader->pending.size == 0 ? PPROF_OK : PPROF_CUT;
}

void pprof_columns_free(pprof_columns *reader)
{
    buffer *buffers[] = {&reader->rest,    &reader->stack_ids, &reader->label_ids, &reader->ends,
                         &reader->pending, &reader->stack,     &reader->label_set};
    for (size_t i = 0; i < sizeof buffers / sizeof(buffer *); i++) {
        buffer_free(buffers[i]);
    }
    for (size_t i = 0; i < PPROF_MAX_TYPES; i++) {
        buffer_free(&reader->values[i]);
    }
    intern_table_free(&reader->stacks);
    intern_table_free(&reader->labels);
    intern_table_free(&reader->label_sets);
}
