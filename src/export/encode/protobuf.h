/* protobuf.h: appends protobuf to a buffer. Any thread may call. False means out of memory.
 *
 * Concatenated messages parse as one, with their repeated fields joined. So a large message can be
 * packed a piece at a time, and then nested in another.
 */
#pragma once

#include "base/buffer.h"

#include <protobuf-c/protobuf-c.h>

bool protobuf_append(buffer *out, const ProtobufCMessage *message);

/* Begins field `number`, which is to hold the next `size` bytes. */
bool protobuf_begin_field(buffer *out, uint32_t number, size_t size);

static inline ProtobufCBinaryData protobuf_bytes(text string)
{
    return (ProtobufCBinaryData){.len = string.size, .data = (uint8_t *)string.bytes};
}
