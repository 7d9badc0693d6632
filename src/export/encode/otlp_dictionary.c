#include "export/encode/otlp_dictionary.h"

#include "export/encode/protobuf.h"

#include <endian.h>

/* `piece` is a dictionary that holds only the entry to add. */
static int32_t intern(otlp_dictionary *dict, otlp_table table, const Otlp__Dictionary *piece)
{
    uint32_t index = INTERN_FULL;
    dict->packed.size = 0;
    if (protobuf_append(&dict->packed, &piece->base)) {
        index = intern_table_add(&dict->tables[table], dict->packed.bytes, dict->packed.size,
                                 (intern_cap){INT32_MAX, UINT32_MAX});
    }
    dict->is_out_of_memory |= index == INTERN_FULL;
    return index == INTERN_FULL ? 0 : (int32_t)index;
}

#define PIECE(...) (&(Otlp__Dictionary){MESSAGE(otlp__dictionary), ONE(__VA_ARGS__)})

int32_t otlp_string(otlp_dictionary *dict, text string)
{
    return intern(dict, OTLP_STRINGS, PIECE(string_table, protobuf_bytes(string)));
}

Otlp__AnyValue otlp_value_of(label attribute)
{
    Otlp__AnyValue value = OTLP__ANY_VALUE__INIT;
    if (attribute.string.size > 0) {
        value.value_case = OTLP__ANY_VALUE__VALUE_STRING_VALUE;
        value.string_value = protobuf_bytes(attribute.string);
    } else {
        value.value_case = OTLP__ANY_VALUE__VALUE_INT_VALUE;
        value.int_value = attribute.number;
    }
    return value;
}

/* The value is inline, as not every receiver reads one that is in the string table. */
int32_t otlp_attribute(otlp_dictionary *dict, label attribute)
{
    Otlp__AnyValue value = otlp_value_of(attribute);
    Otlp__Attribute entry = {MESSAGE(otlp__attribute), .value = &value};
    entry.key_strindex = otlp_string(dict, attribute.key);
    return intern(dict, OTLP_ATTRIBUTES, PIECE(attribute_table, &entry));
}

int32_t otlp_link(otlp_dictionary *dict, const uint64_t trace_id[2], uint64_t span_id)
{
    uint64_t trace[2] = {htobe64(trace_id[0]), htobe64(trace_id[1])};
    uint64_t span = htobe64(span_id);
    Otlp__Link entry = OTLP__LINK__INIT;
    entry.trace_id = (ProtobufCBinaryData){sizeof trace, (uint8_t *)trace};
    entry.span_id = (ProtobufCBinaryData){sizeof span, (uint8_t *)&span};
    return intern(dict, OTLP_LINKS, PIECE(link_table, &entry));
}

static int32_t frame_string(otlp_dictionary *dict, string_id id)
{
    return otlp_string(dict, window_string_at(dict->win, STRINGS_OF_FRAMES, id));
}

static int32_t function_of(otlp_dictionary *dict, const stored_frame *frame)
{
    Otlp__Function entry = OTLP__FUNCTION__INIT;
    dict->is_out_of_memory |= !write_qualified_name(dict->win, frame, &dict->name);
    entry.system_name_strindex = otlp_string(dict, buffer_text(&dict->name));
    entry.name_strindex =
        dict->module_names ? entry.system_name_strindex : frame_string(dict, frame->name);
    entry.filename_strindex = frame_string(dict, frame->file);
    entry.start_line = frame->first_line;
    return intern(dict, OTLP_FUNCTIONS, PIECE(function_table, &entry));
}

static int32_t location_of(otlp_dictionary *dict, frame_id id)
{
    uint32_t known;
    if (id_memo_get(&dict->locations, id, &known)) {
        return (int32_t)known;
    }
    const stored_frame *frame = window_frame_at(dict->win, id);
    Otlp__Line line = {MESSAGE(otlp__line), .line = frame->line};
    /* Python counts columns from 0. OTLP counts them from 1, and has 0 for none. */
    line.column = frame->line > 0 && frame->column >= 0 ? (int64_t)frame->column + 1 : 0;
    line.function_index = function_of(dict, frame);
    Otlp__Location entry = {MESSAGE(otlp__location), ONE(lines, &line)};
    int32_t type;
    if (frame->module != 0 || frame->first_line != 0) { /* it is not a marker frame */
        type = otlp_attribute(dict, (label){TEXT("profile.frame.type"), TEXT("cpython"), 0});
        entry.n_attribute_indices = 1;
        entry.attribute_indices = &type;
    }
    int32_t index = intern(dict, OTLP_LOCATIONS, PIECE(location_table, &entry));
    return (int32_t)id_memo_put(&dict->locations, id, (uint32_t)index);
}

int32_t otlp_stack(otlp_dictionary *dict, stack_id stack)
{
    uint32_t known;
    if (id_memo_get(&dict->stacks, stack, &known)) {
        return (int32_t)known;
    }
    Otlp__Stack entry = {MESSAGE(otlp__stack), .location_indices = dict->location_indices};
    const frame_id *frames = window_stack_at(dict->win, stack, &entry.n_location_indices);
    for (size_t i = 0; i < entry.n_location_indices; i++) {
        dict->location_indices[i] = location_of(dict, frames[i]);
    }
    int32_t index = intern(dict, OTLP_STACKS, PIECE(stack_table, &entry));
    return (int32_t)id_memo_put(&dict->stacks, stack, (uint32_t)index);
}

void otlp_dictionary_open(otlp_dictionary *dict, const window *win, bool module_names)
{
    dict->win = win;
    dict->module_names = module_names;
    intern(dict, OTLP_MAPPINGS, PIECE(mapping_table, &(Otlp__Mapping){MESSAGE(otlp__mapping)}));
    intern(dict, OTLP_LOCATIONS, PIECE(location_table, &(Otlp__Location){MESSAGE(otlp__location)}));
    intern(dict, OTLP_FUNCTIONS, PIECE(function_table, &(Otlp__Function){MESSAGE(otlp__function)}));
    intern(dict, OTLP_ATTRIBUTES,
           PIECE(attribute_table, &(Otlp__Attribute){MESSAGE(otlp__attribute)}));
    intern(dict, OTLP_STACKS, PIECE(stack_table, &(Otlp__Stack){MESSAGE(otlp__stack)}));
    otlp_string(dict, TEXT(""));
    otlp_link(dict, (uint64_t[2]){0}, 0);
}

void otlp_dictionary_close(otlp_dictionary *dict)
{
    for (int table = 0; table < OTLP_TABLES; table++) {
        intern_table_free(&dict->tables[table]);
    }
    addr_map_free(&dict->locations);
    addr_map_free(&dict->stacks);
    buffer_free(&dict->packed);
    buffer_free(&dict->name);
}
