/* file.c: the destination that writes profiles to files. file_writer.h says which. */
#include "os/file.h"
#include "export/destinations/destination.h"
#include "export/destinations/file_writer.h"
#include "os/error.h"

typedef struct {
    destination base;
    file_writer *writer;
    bool replaces;
    int64_t timeout_ns;
    int64_t began_ns; /* of the write that is under way, or 0 */
    bool has_warned;  /* that this write is slow */
} file_destination;

static attempt_state classify(const file_destination *file, int error, attempt_details *details)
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
    if (file->began_ns == 0) {
        if (!file_writer_begin(file->writer, body, self->is_sending_checkpoint)) {
            return classify(file, ENOMEM, details);
        }
        file->began_ns = clock_monotonic_ns();
        file->has_warned = false;
    }
    int error;
    if (file_writer_is_done(file->writer, &error)) {
        file->began_ns = 0;
        return classify(file, error, details);
    }
    if (!file->has_warned && clock_monotonic_ns() - file->began_ns > file->timeout_ns) {
        snprintf(details->cause, CAUSE_BYTES, "the disk does not answer");
        file->has_warned = true;
    }
    return ATTEMPT_WAITING;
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
    char path[PATH_MAX];
    file->replaces = config->output_file != NULL;
    /* Absolute, so that the files stay together when the application changes its directory. */
    if (!path_make_absolute(file->replaces ? config->output_file : config->output_prefix, path)) {
        return ENAMETOOLONG;
    }
    snprintf(self->name, sizeof self->name, "%.280s%s", path, file->replaces ? "" : ".*.pprof");
    file->timeout_ns = config->timeout_ns;
    file->writer = file_writer_new(path, file->replaces);
    if (file->writer == NULL) {
        return ENOMEM;
    }
    self->thread = file_writer_thread(file->writer);
    return 0;
}

static void file_close(destination *self)
{
    file_writer_free(((file_destination *)self)->writer, self->discards_checkpoint);
}

const destination_kind FILE_DESTINATION = {sizeof(file_destination), file_open, file_encode,
                                           file_send, file_close};
