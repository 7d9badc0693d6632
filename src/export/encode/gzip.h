/* gzip.h: a stream of protobuf messages or bytes, compressed as they are written.
 *
 * Ownership: the caller owns the stream, which must not move between _open() and _close().
 * Threads:   one at a time; no lock inside.
 * Fork:      the child abandons it unread.
 * Limits:    about 300 KiB beyond the result, which may not exceed GZIP_MAX_BYTES. The first error
 *            is kept, so a writer needs to check only at the end.
 */
#pragma once

#include "export/encode/protobuf.h"

#include <zlib.h>

enum {
    GZIP_MAX_BYTES = 64 << 20
};

typedef struct {
    z_stream zlib;
    buffer pending;
    buffer packed;
    uint64_t written; /* before compression */
    int error;        /* 0, ENOMEM or EFBIG */
} gzip_stream;

void gzip_open(gzip_stream *stream);
void gzip_write(gzip_stream *stream, const ProtobufCMessage *message);
void gzip_write_bytes(gzip_stream *stream, const void *bytes, size_t size);

/* Returns the stream's error. If there is none, the caller owns *out. */
int gzip_finish(gzip_stream *stream, buffer *out);

void gzip_close(gzip_stream *stream); /* finished or not */
