/* buffer.h: bytes that grow. All zeros is an empty buffer, which is safe to free. No lock inside. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t *bytes;
    size_t size;
    size_t capacity;
} buffer;

/* Both return false when out of memory, and leave the buffer as it was. */
bool buffer_reserve(buffer *buf, size_t more);
bool buffer_append(buffer *buf, const void *bytes, size_t size);

buffer buffer_take(buffer *buf); /* leaves `buf` empty */
void buffer_free(buffer *buf);
