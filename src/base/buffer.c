#include "base/buffer.h"

#include "base/private_heap.h"
#include "os/pages.h"

#include <string.h>

/* A mapped buffer grows without being copied. */
enum {
    FIRST_CAPACITY = 256,
    MAPPED_FROM = 32 << 10,
};

static void release(const buffer *buf)
{
    if (buf->capacity >= MAPPED_FROM) {
        pages_unmap(buf->bytes, buf->capacity);
    } else {
        private_free(buf->bytes);
    }
}

static void *regrow(const buffer *buf, size_t capacity)
{
    if (capacity < MAPPED_FROM) {
        return private_realloc(buf->bytes, capacity);
    }
    if (buf->capacity >= MAPPED_FROM) {
        return pages_grow(buf->bytes, buf->capacity, capacity);
    }
    void *pages = pages_map(capacity);
    if (pages == NULL) {
        return NULL;
    }
    if (buf->size > 0) {
        memcpy(pages, buf->bytes, buf->size);
    }
    release(buf);
    return pages;
}

bool buffer_reserve(buffer *buf, size_t more)
{
    if (more <= buf->capacity - buf->size) {
        return true;
    }
    if (more > (SIZE_MAX / 2) - buf->size) {
        return false;
    }
    size_t capacity = FIRST_CAPACITY;
    while (capacity < buf->size + more) {
        capacity *= 2;
    }
    uint8_t *bytes = regrow(buf, capacity);
    if (bytes == NULL) {
        return false;
    }
    buf->bytes = bytes;
    buf->capacity = capacity;
    return true;
}

bool buffer_append(buffer *buf, const void *bytes, size_t size)
{
    if (size == 0) {
        return true;
    }
    if (!buffer_reserve(buf, size)) {
        return false;
    }
    memcpy(buf->bytes + buf->size, bytes, size);
    buf->size += size;
    return true;
}

buffer buffer_take(buffer *buf)
{
    buffer taken = *buf;
    *buf = (buffer){0};
    return taken;
}

void buffer_free(buffer *buf)
{
    release(buf);
    *buf = (buffer){0};
}
