#include "export/encode/gzip.h"

#include "base/private_heap.h"

#include <errno.h>

enum {
    CHUNK_BYTES = 16 << 10,
    GZIP_WINDOW_BITS = MAX_WBITS + 16, /* the 16 asks zlib for a gzip header */
    MEMORY_LEVEL = 8,
    LEVEL = 3, /* the last of zlib's fast levels; we compete with the application for CPU */
};

static void *allocate(void *unused, uInt count, uInt size)
{
    (void)unused;
    return private_malloc((size_t)count * size);
}

static void release(void *unused, void *block)
{
    (void)unused;
    private_free(block);
}

void gzip_open(gzip_stream *stream)
{
    *stream = (gzip_stream){.zlib = {.zalloc = allocate, .zfree = release}};
    if (deflateInit2(&stream->zlib, LEVEL, Z_DEFLATED, GZIP_WINDOW_BITS, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK) {
        stream->error = ENOMEM;
    }
}

static void compress_pending(gzip_stream *stream, int flush)
{
    z_stream *zlib = &stream->zlib;
    zlib->next_in = stream->pending.bytes;
    zlib->avail_in = (uInt)stream->pending.size;
    stream->pending.size = 0;
    do {
        if (!buffer_reserve(&stream->packed, CHUNK_BYTES)) {
            stream->error = ENOMEM;
            return;
        }
        zlib->next_out = stream->packed.bytes + stream->packed.size;
        zlib->avail_out = CHUNK_BYTES;
        deflate(zlib, flush); /* cannot fail: it has its memory, and room to write */
        stream->packed.size += CHUNK_BYTES - zlib->avail_out;
    } while (zlib->avail_out == 0);
    if (stream->packed.size > GZIP_MAX_BYTES) {
        stream->error = EFBIG;
    }
}

static void after_append(gzip_stream *stream, size_t size_before, bool is_appended)
{
    stream->written += stream->pending.size - size_before;
    if (!is_appended) {
        stream->error = ENOMEM;
    } else if (stream->pending.size >= CHUNK_BYTES) {
        compress_pending(stream, Z_NO_FLUSH);
    }
}

void gzip_write(gzip_stream *stream, const ProtobufCMessage *message)
{
    size_t before = stream->pending.size;
    if (stream->error == 0) {
        after_append(stream, before, protobuf_append(&stream->pending, message));
    }
}

void gzip_write_bytes(gzip_stream *stream, const void *bytes, size_t size)
{
    size_t before = stream->pending.size;
    if (stream->error == 0) {
        after_append(stream, before, buffer_append(&stream->pending, bytes, size));
    }
}

int gzip_finish(gzip_stream *stream, buffer *out)
{
    if (stream->error == 0) {
        compress_pending(stream, Z_FINISH);
    }
    if (stream->error == 0) {
        *out = buffer_take(&stream->packed);
    }
    return stream->error;
}

void gzip_close(gzip_stream *stream)
{
    deflateEnd(&stream->zlib);
    buffer_free(&stream->pending);
    buffer_free(&stream->packed);
}
