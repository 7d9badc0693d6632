#include "os/file.h"

#include "os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_NAMES_TRIED = 1 << 16,
    READ_BYTES = 32 << 10,
};

static int write_all(int fd, const char *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, bytes + done, size - done);
        if (written > 0) {
            done += (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            return written == 0 ? EIO : errno;
        }
    }
    return 0;
}

static int write_new(const char *path, const void *bytes, size_t size)
{
    int fd = descriptor_above_stdio(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (fd < 0) {
        return errno;
    }
    int error = write_all(fd, bytes, size);
    /* EBADF means that the application has closed `fd`, and may have reused the number. */
    if (error != EBADF && close(fd) != 0 && error == 0) {
        error = errno;
    }
    return error;
}

/* rename() alone would replace the file of an earlier process with our pid, as in a container. */
static int rename_unless_taken(const char *temporary, const char *path)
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

static int publish(const char *temporary, const char *path, file_namer next_name)
{
    if (next_name == NULL) {
        return rename(temporary, path) == 0 ? 0 : errno;
    }
    int error = EEXIST;
    for (int i = 0; i < MAX_NAMES_TRIED && error == EEXIST; i++) {
        char name[FILE_NAME_BYTES];
        next_name(path, name);
        error = rename_unless_taken(temporary, name);
    }
    return error;
}

int file_write_atomically(const char *path, file_namer next_name, const char *temporary,
                          const void *bytes, size_t size)
{
    int error = write_new(temporary, bytes, size);
    if (error == 0) {
        error = publish(temporary, path, next_name);
    }
    unlink(temporary);
    return error;
}

void file_read(const char *path, size_t limit,
               bool (*take)(void *context, const void *bytes, size_t size), void *context)
{
    int fd = descriptor_above_stdio(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (fd < 0) {
        return;
    }
    char chunk[READ_BYTES];
    for (size_t done = 0; done < limit;) {
        ssize_t got = read(fd, chunk, sizeof chunk);
        if (got <= 0 || !take(context, chunk, (size_t)got)) {
            break;
        }
        done += (size_t)got;
    }
    close(fd);
}

void file_remove(const char *path)
{
    unlink(path);
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool path_make_absolute(const char *path, char out[PATH_MAX])
{
    char folder[PATH_MAX];
    bool join = path[0] != '/' && getcwd(folder, sizeof folder) != NULL;
    int size = snprintf(out, PATH_MAX, "%s%s%s", join ? folder : "", join ? "/" : "", path);
    return size >= 0 && size < PATH_MAX;
}
