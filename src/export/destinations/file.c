/* file.c: the destination that writes <prefix>.<pid>.<seq>.pprof. A file appears whole or not at
 * all, and never replaces another. With `replaces`, each profile replaces the same file instead. */
#include "base/private_heap.h"
#include "base/unique_bits.h"
#include "export/destinations/destination.h"
#include "os/error.h"
#include "os/file.h"

#include <inttypes.h>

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
    destination base; /* its `call` is the file_write that is under way */
    file_name name;
    int64_t timeout_ns;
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

static void dispose_of_write(void *base)
{
    buffer_free(&((file_write *)base)->body);
    private_free(base);
}

static blocking_call *start_write(const file_name *name, const buffer *body)
{
    static const blocking_call_kind kind = {.name = "ddprof-file",
                                            .run = write_file,
                                            .dispose = dispose_of_write,
                                            .max_wait_ns = 800 * NS_PER_MS,
                                            .has_private_descriptors = true};
    file_write *self = private_calloc(1, sizeof *self);
    if (self == NULL || !buffer_append(&self->body, body->bytes, body->size)) {
        private_free(self);
        return NULL;
    }
    self->name = *name;
    blocking_call_start(blocking_call_init(&self->blocking_call, &kind));
    return &self->blocking_call;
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
    if (self->call == NULL) {
        self->call = start_write(&file->name, body);
        file->has_warned = false;
    }
    if (self->call == NULL) {
        return classify(&file->name, ENOMEM, details);
    }
    if (!blocking_call_is_done(self->call)) {
        if (!file->has_warned && clock_monotonic_ns() - self->call->started_ns > file->timeout_ns) {
            snprintf(details->cause, CAUSE_BYTES, "the disk does not answer");
            file->has_warned = true;
        }
        return ATTEMPT_WAITING;
    }
    int error = ((file_write *)self->call)->error;
    blocking_call_drop(self->call);
    self->call = NULL;
    return classify(&file->name, error, details);
}

static int file_encode(destination *self, const window *win, const delivery_stats *so_far,
                       buffer *body)
{
    pprof_options options = {.dropped_windows = so_far->dropped};
    return pprof_encode_step(&self->encoder, win, &options, body);
}

static int file_open(destination *self, const exporter_config *config)
{
    file_destination *file = (file_destination *)self;
    file_name *name = &file->name;
    name->replaces = config->output_file != NULL;
    /* Absolute, so that the files stay together when the application changes its directory. */
    if (!path_make_absolute(name->replaces ? config->output_file : config->output_prefix,
                            name->prefix)) {
        return ENAMETOOLONG;
    }
    snprintf(self->name, sizeof self->name, "%.280s%s", name->prefix,
             name->replaces ? "" : ".*.pprof");
    file->timeout_ns = config->timeout_ns;
    return 0;
}

const destination_kind FILE_DESTINATION = {sizeof(file_destination), file_open, file_encode,
                                           file_send, NULL};
