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

static bool append_varint(buffer *out, uint64_t number)
{
    uint8_t bytes[VARINT_BYTES];
    return buffer_append(out, bytes, put_varint(bytes, number));
}

bool protobuf_begin_field(buffer *out, uint32_t number, size_t size)
{
    return append_varint(out, (number << 3) | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) &&
           append_varint(out, size);
}
