/* file.c: the destination that writes <prefix>.<pid>.<seq>.pprof. A file appears whole or not at
 * all, and never in place of another. Given an output_file, it keeps replacing that one instead. */
#include "export/destination.h"

#include "export/blocking_call.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/error.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PATH_BYTES = PATH_MAX + 64, /* a prefix and the longest suffix */
    MAX_NAMES_TRIED = 1 << 16,
};

typedef struct {
    char prefix[PATH_MAX];
    bool replaces; /* the prefix is the whole name */
} file_name;

/* It has its own copy of everything, as a disk that hangs may let go after the profiler has gone.
 */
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
    bool has_complained; /* that this write is slow */
} file_destination;

/* The pid stands above the count, so that a child starts again however it was forked. */
static _Atomic uint64_t last_sequence;

static uint32_t next_sequence(pid_t pid)
{
    uint64_t last = last_sequence;
    uint64_t next;
    do {
        next = (last >> 32 == (uint64_t)pid ? last : (uint64_t)pid << 32) + 1;
    } while (!atomic_compare_exchange_weak(&last_sequence, &last, next));
    return (uint32_t)next;
}

static int write_all(int fd, const buffer *body)
{
    for (size_t done = 0; done < body->size;) {
        ssize_t written = write(fd, body->bytes + done, body->size - done);
        if (written > 0) {
            done += (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            return written == 0 ? EIO : errno;
        }
    }
    return 0;
}

static int write_new(const char *path, const buffer *body)
{
    int fd = descriptor_above_stdio(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (fd < 0) {
        return errno;
    }
    int error = write_all(fd, body);
    /* EBADF means that the application has closed it, and may own the number by now. */
    if (error != EBADF && close(fd) != 0 && error == 0) {
        error = errno;
    }
    return error;
}

/* rename() alone would replace the file of an earlier process with our pid, as in a container. */
static int name_unless_taken(const char *temporary, const char *path)
{
    if (link(temporary, path) == 0) {
        return 0;
    }
    struct stat unused;
    if (errno == EEXIST || lstat(path, &unused) == 0) {
        return EEXIST;
    }
    return rename(temporary, path) == 0 ? 0 : errno; /* not every file system has hard links */
}

static int publish(const file_name *file, const char *temporary, pid_t pid)
{
    if (file->replaces) {
        return rename(temporary, file->prefix) == 0 ? 0 : errno;
    }
    int error = EEXIST;
    for (int i = 0; i < MAX_NAMES_TRIED && error == EEXIST; i++) {
        char path[PATH_BYTES];
        snprintf(path, sizeof path, "%s.%d.%" PRIu32 ".pprof", file->prefix, (int)pid,
                 next_sequence(pid));
        error = name_unless_taken(temporary, path);
    }
    return error;
}

static void write_file(blocking_call *base)
{
    file_write *self = (file_write *)base;
    pid_t pid = getpid();
    char temporary[PATH_BYTES];
    snprintf(temporary, sizeof temporary, "%s.%d.%016" PRIx64 ".tmp", self->name.prefix, (int)pid,
             destination_unique_bits());
    self->error = write_new(temporary, &self->body);
    if (self->error == 0) {
        self->error = publish(&self->name, temporary, pid);
    }
    unlink(temporary);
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
                                            .patience_ns = 800 * NS_PER_MS,
                                            .closes_all_it_opens = true};
    file_write *self = calloc(1, sizeof *self);
    if (self == NULL || !buffer_append(&self->body, body->bytes, body->size)) {
        free(self);
        return NULL;
    }
    self->name = *name;
    blocking_call_start(&self->blocking_call, &kind);
    return self;
}

static attempt_state judge(const file_name *file, int error, attempt_notes *notes)
{
    if (error == 0) {
        return ATTEMPT_DELIVERED;
    }
    describe_errno(error, notes->cause, sizeof notes->cause);
    bool may_pass =
        error == EMFILE || error == ENFILE || error == ENOMEM || error == EBADF || error == EEXIST;
    /* A retry could replace a newer profile. */
    return may_pass && !file->replaces ? ATTEMPT_FAILED : ATTEMPT_REFUSED;
}

/* A write cannot be taken back, so it has no timeout: another would only hang beside it. */
static attempt_state file_send(destination *self, buffer *body, attempt_notes *notes)
{
    file_destination *file = (file_destination *)self;
    if (file->writing == NULL) {
        file->writing = start_write(&file->name, body);
        file->has_complained = false;
    }
    if (file->writing == NULL) {
        return judge(&file->name, ENOMEM, notes);
    }
    blocking_call *writer = &file->writing->blocking_call;
    if (!blocking_call_is_done(writer)) {
        if (!file->has_complained && clock_monotonic_ns() - writer->started_ns > file->timeout_ns) {
            snprintf(notes->cause, CAUSE_BYTES, "the disk does not answer");
            file->has_complained = true;
        }
        return ATTEMPT_WAITING;
    }
    int error = file->writing->error;
    blocking_call_drop(writer);
    file->writing = NULL;
    return judge(&file->name, error, notes);
}

static int file_encode(destination *self, const window *win, const exporter_stats *so_far,
                       buffer *body)
{
    pprof_options options = {.dropped_windows = so_far->dropped};
    return pprof_encode_step(&((file_destination *)self)->encoder, win, &options, body);
}

static void file_rest(destination *self)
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

/* Absolute, so that the files stay together when the application changes its directory. */
static bool set_prefix(file_name *file, const char *prefix)
{
    char folder[PATH_MAX];
    bool join = prefix[0] != '/' && getcwd(folder, sizeof folder) != NULL;
    int size = snprintf(file->prefix, sizeof file->prefix, "%s%s%s", join ? folder : "",
                        join ? "/" : "", prefix);
    return size >= 0 && (size_t)size < sizeof file->prefix;
}

int file_destination_new(const exporter_config *config, destination **out)
{
    file_destination *file = calloc(1, sizeof *file);
    if (file == NULL) {
        return ENOMEM;
    }
    file_name *name = &file->name;
    name->replaces = config->output_file != NULL;
    if (!set_prefix(name, name->replaces ? config->output_file : config->output_prefix)) {
        free(file);
        return ENAMETOOLONG;
    }
    snprintf(file->base.name, sizeof file->base.name, "%.280s%s", name->prefix,
             name->replaces ? "" : ".*.pprof");
    file->timeout_ns = config->timeout_ns;
    file->base.encode = file_encode;
    file->base.send = file_send;
    file->base.rest = file_rest;
    file->base.destroy = file_destroy;
    *out = &file->base;
    return 0;
}
