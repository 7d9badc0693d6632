/* protobuf.h: appends protobuf to a buffer. Any thread may call. False means out of memory.
 *
 * Concatenated messages parse as one, with their repeated fields joined. So a large message can be
 * packed a piece at a time, and then nested in another.
 */
#pragma once

#include "base/buffer.h"

#include <protobuf-c/protobuf-c.h>

/* For a message's initializer, such as {MESSAGE(pprof__location), .id = 1, ONE(line, &line)}.
 * ONE() gives a repeated field a single item, in an array that lasts as long as the block. */
#define MESSAGE(name) .base = PROTOBUF_C_MESSAGE_INIT(&name##__descriptor)
#define ONE(field, ...) .n_##field = 1, .field = ((__typeof__(__VA_ARGS__)[]){__VA_ARGS__})

bool protobuf_append(buffer *out, const ProtobufCMessage *message);

/* Begins field `number`, which is to hold the next `size` bytes. */
bool protobuf_begin_field(buffer *out, uint32_t number, size_t size);

enum {
    VARINT_BYTES = 10
};

/* Returns the size, at most VARINT_BYTES. */
static inline size_t put_varint(uint8_t *out, uint64_t number)
{
    size_t size = 0;
    for (; number >= 0x80; number >>= 7) {
        out[size++] = (uint8_t)(number | 0x80);
    }
    out[size++] = (uint8_t)number;
    return size;
}

static inline ProtobufCBinaryData protobuf_bytes(text string)
{
    return (ProtobufCBinaryData){.len = string.size, .data = (uint8_t *)string.bytes};
}
