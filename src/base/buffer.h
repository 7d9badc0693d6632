/* buffer.h: bytes that grow.
 *
 * Ownership: all zeros is an empty buffer, which is safe to free. Only buffer_free() may release
 *            `bytes`, and growth may move them.
 * Threads:   no lock inside.
 * Fork:      nothing to do.
 * Limits:    the caller's. From 64 KiB a buffer has pages of its own, which are resident only once
 *            written and go back to the system when it is freed.
 */
#pragma once

#include "base/text.h"

#include <stdint.h>

typedef struct {
    uint8_t *bytes;
    size_t size;
    size_t capacity;
} buffer;

/* For a buffer that holds an array of `type`. */
#define BUFFER_COUNT(buf, type) ((buf).size / sizeof(type))
#define BUFFER_ITEMS(buf, type)                                                                    \
    ((type *)(void *)(buf).bytes) /* NOLINT(bugprone-macro-parentheses) */

/* Both return false when out of memory, and leave the buffer as it was. */
bool buffer_reserve(buffer *buf, size_t more);
bool buffer_append(buffer *buf, const void *bytes, size_t size);

static inline text buffer_text(const buffer *buf)
{
    return (text){(const char *)buf->bytes, buf->size};
}

buffer buffer_take(buffer *buf); /* leaves `buf` empty */
void buffer_free(buffer *buf);   /* likewise */
