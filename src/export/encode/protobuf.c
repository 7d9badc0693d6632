#include "export/encode/protobuf.h"

bool protobuf_append(buffer *out, const ProtobufCMessage *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    if (!buffer_reserve(out, size)) {
        return false;
    }
    out->size += size > 0 ? protobuf_c_message_pack(message, out->bytes + out->size) : 0;
    return true;
}

bool protobuf_begin_field(buffer *out, uint32_t number, size_t size)
{
    uint8_t head[2 * VARINT_BYTES];
    size_t tag_size = put_varint(head, (number << 3) | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    return buffer_append(out, head, tag_size + put_varint(head + tag_size, size));
}
