/* varint.h: writes a number as protobuf does. Any thread may call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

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
