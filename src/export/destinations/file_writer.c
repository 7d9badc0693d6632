#include "export/destinations/file_writer.h"

#include "base/private_heap.h"
#include "base/unique_bits.h"
#include "os/descriptor.h"
#include "os/file.h"
#include "os/self.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define MAX_WAIT_NS (800 * NS_PER_MS)

struct file_writer {
    pausable_thread thread;
    char path[PATH_MAX];
    char partial[FILE_NAME_BYTES];
    bool replaces;
    bool has_partial; /* the thread's */
    int64_t began_ns; /* the caller's */

    /* The thread's while `is_writing`, and otherwise the caller's. */
    _Atomic bool is_writing;
    buffer body;
    bool is_checkpoint;
    int error;

    _Atomic bool removes_partial;
    _Atomic bool is_released; /* by the thread's end or by _free(), whichever is first */
};

/* The high half is the pid, so that a child counts from 1 again, however it was forked. */
static _Atomic uint64_t last_sequence;

static uint32_t next_sequence(int32_t pid)
{
    uint64_t last = last_sequence;
    uint64_t next;
    do {
        next = (last >> 32 == (uint64_t)pid ? last : (uint64_t)pid << 32) + 1;
    } while (!atomic_compare_exchange_weak(&last_sequence, &last, next));
    return (uint32_t)next;
}

static void next_name(const char *prefix, char out[FILE_NAME_BYTES])
{
    int32_t pid = process_id();
    snprintf(out, FILE_NAME_BYTES, "%s.%d.%" PRIu32 ".pprof", prefix, (int)pid, next_sequence(pid));
}

static void unique_name(const char *prefix, const char *suffix, char out[FILE_NAME_BYTES])
{
    snprintf(out, FILE_NAME_BYTES, "%s.%d.%016" PRIx64 ".%s", prefix, (int)process_id(),
             unique_bits(), suffix);
}

static void remove_partial(file_writer *writer)
{
    if (writer->has_partial) {
        file_remove(writer->partial);
        writer->has_partial = false;
    }
}

static int write_body(file_writer *writer)
{
    char temporary[FILE_NAME_BYTES];
    unique_name(writer->path, "tmp", temporary);
    bool is_partial = writer->is_checkpoint;
    int error = file_write_atomically(is_partial ? writer->partial : writer->path,
                                      is_partial || writer->replaces ? NULL : next_name, temporary,
                                      writer->body.bytes, writer->body.size);
    if (error == 0 && is_partial) {
        writer->has_partial = true;
    } else if (error == 0) {
        remove_partial(writer);
    }
    return error;
}

static void begin(void *owner)
{
    (void)owner;
    descriptors_make_private();
}

static int64_t step(void *owner)
{
    file_writer *writer = owner;
    if (writer->is_writing) {
        writer->error = write_body(writer);
        if (writer->error == EPERM && writer->is_checkpoint && writer->has_partial) {
            /* In a folder such as /tmp, only the user that we were may replace the old one. */
            unique_name(writer->path, "partial", writer->partial);
            writer->has_partial = false;
            writer->error = write_body(writer);
        }
        buffer_free(&writer->body);
        writer->is_writing = false;
    }
    return INT64_MAX;
}

static void dispose(file_writer *writer)
{
    buffer_free(&writer->body);
    private_free(writer);
}

static void end(void *owner, bool is_stop)
{
    file_writer *writer = owner;
    if (is_stop && writer->removes_partial) {
        remove_partial(writer);
    }
    if (is_stop && atomic_exchange(&writer->is_released, true)) {
        dispose(writer);
    }
}

file_writer *file_writer_new(const char *path, bool replaces)
{
    static const pausable_work writing = {
        .thread_name = "ddprof-file", .begin = begin, .step = step, .end = end};
    file_writer *writer = private_calloc(1, sizeof *writer);
    if (writer != NULL) {
        writer->thread = (pausable_thread){.work = &writing, .owner = writer};
        snprintf(writer->path, sizeof writer->path, "%s", path);
        unique_name(writer->path, "partial", writer->partial);
        writer->replaces = replaces;
    }
    return writer;
}

pausable_thread *file_writer_thread(file_writer *writer)
{
    return &writer->thread;
}

bool file_writer_begin(file_writer *writer, const buffer *body, bool is_checkpoint)
{
    if (!buffer_append(&writer->body, body->bytes, body->size)) {
        return false;
    }
    writer->is_checkpoint = is_checkpoint;
    writer->began_ns = clock_monotonic_ns();
    writer->is_writing = true;
    pausable_thread_wake(&writer->thread);
    return true;
}

bool file_writer_is_done(const file_writer *writer, int *error)
{
    if (writer->is_writing) {
        return false;
    }
    *error = writer->error;
    return true;
}

void file_writer_free(file_writer *writer, bool removes_checkpoint)
{
    if (writer == NULL) {
        return;
    }
    int64_t since_ns = writer->is_writing ? writer->began_ns : clock_monotonic_ns();
    writer->removes_partial = removes_checkpoint;
    pausable_thread_stop(&writer->thread);
    if (pausable_thread_join(&writer->thread, since_ns + MAX_WAIT_NS) ||
        atomic_exchange(&writer->is_released, true)) {
        dispose(writer);
    }
}
