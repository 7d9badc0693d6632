/* file.c: the destination that writes <prefix>.<pid>.<seq>.pprof. A file appears whole or not at
 * all, and never replaces another. With `replaces`, each profile replaces the same file instead. */
#include "os/file.h"
#include "base/blocking_call.h"
#include "base/unique_bits.h"
#include "export/destinations/destination.h"
#include "export/encode/pprof.h"
#include "os/error.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    char prefix[PATH_MAX];
    bool replaces; /* the prefix is the whole name */
} file_name;

/* A write has its own copy of everything, because a hung one may outlive the profiler. */
typedef struct {
    blocking_call blocking_call;
    file_name name;
    buffer body;
    int error;
} file_write;

typedef struct {
    destination base;
    file_name name;
    int64_t timeout_ns;
    pprof_encoder *encoder;
    file_write *writing;
    bool has_warned; /* that this write is slow */
} file_destination;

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

static void write_file(blocking_call *base)
{
    file_write *self = (file_write *)base;
    char temporary[FILE_NAME_BYTES];
    snprintf(temporary, sizeof temporary, "%s.%d.%016" PRIx64 ".tmp", self->name.prefix,
             (int)process_id(), unique_bits());
    self->error = file_write_atomically(self->name.prefix, self->name.replaces ? NULL : next_name,
                                        temporary, self->body.bytes, self->body.size);
}

static void dispose_of_write(blocking_call *base)
{
    buffer_free(&((file_write *)base)->body);
    free(base);
}

static file_write *start_write(const file_name *name, const buffer *body)
{
    static const blocking_call_kind kind = {.name = "ddprof-file",
                                            .run = write_file,
                                            .dispose = dispose_of_write,
                                            .max_wait_ns = 800 * NS_PER_MS,
                                            .has_private_descriptors = true};
    file_write *self = calloc(1, sizeof *self);
    if (self == NULL || !buffer_append(&self->body, body->bytes, body->size)) {
        free(self);
        return NULL;
    }
    self->name = *name;
    blocking_call_start(&self->blocking_call, &kind);
    return self;
}

static attempt_state classify(const file_name *file, int error, attempt_details *details)
{
    if (error == 0) {
        return ATTEMPT_DELIVERED;
    }
    describe_errno(error, details->cause, sizeof details->cause);
    bool is_transient =
        error == EMFILE || error == ENFILE || error == ENOMEM || error == EBADF || error == EEXIST;
    /* Where each write replaces one file, a retry could overwrite a newer profile. */
    return is_transient && !file->replaces ? ATTEMPT_FAILED : ATTEMPT_REFUSED;
}

/* A write cannot be cancelled and a second one would hang too, so the timeout only warns. */
static attempt_state file_send(destination *self, buffer *body, attempt_details *details)
{
    file_destination *file = (file_destination *)self;
    if (file->writing == NULL) {
        file->writing = start_write(&file->name, body);
        file->has_warned = false;
    }
    if (file->writing == NULL) {
        return classify(&file->name, ENOMEM, details);
    }
    blocking_call *writer = &file->writing->blocking_call;
    if (!blocking_call_is_done(writer)) {
        if (!file->has_warned && clock_monotonic_ns() - writer->started_ns > file->timeout_ns) {
            snprintf(details->cause, CAUSE_BYTES, "the disk does not answer");
            file->has_warned = true;
        }
        return ATTEMPT_WAITING;
    }
    int error = file->writing->error;
    blocking_call_drop(writer);
    file->writing = NULL;
    return classify(&file->name, error, details);
}

static int file_encode(destination *self, const window *win, const delivery_losses *undelivered,
                       buffer *body)
{
    pprof_options options = {.dropped_windows = undelivered->dropped};
    return pprof_encode_step(&((file_destination *)self)->encoder, win, &options, body);
}

static void file_join_threads(destination *self)
{
    blocking_call_wait((blocking_call *)((file_destination *)self)->writing);
}

static void file_destroy(destination *self)
{
    file_destination *file = (file_destination *)self;
    blocking_call_drop((blocking_call *)file->writing);
    pprof_encoder_free(file->encoder);
    free(file);
}

int file_destination_new(const char *path, bool replaces, int64_t timeout_ns, destination **out)
{
    file_destination *file = calloc(1, sizeof *file);
    if (file == NULL) {
        return ENOMEM;
    }
    file_name *name = &file->name;
    name->replaces = replaces;
    /* Absolute, so that the files stay together when the application changes its directory. */
    if (!path_make_absolute(path, name->prefix)) {
        free(file);
        return ENAMETOOLONG;
    }
    snprintf(file->base.name, sizeof file->base.name, "%.280s%s", name->prefix,
             name->replaces ? "" : ".*.pprof");
    file->timeout_ns = timeout_ns;
    file->base.encode = file_encode;
    file->base.send = file_send;
    file->base.join_threads = file_join_threads;
    file->base.destroy = file_destroy;
    *out = &file->base;
    return 0;
}
