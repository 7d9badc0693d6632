/* file.h: whole files and folders. Any thread may call, and any call may block on the disk. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    FILE_NAME_BYTES = PATH_MAX + 64 /* a path and a suffix */
};

typedef void (*file_namer)(const char *prefix, char out[FILE_NAME_BYTES]);

/* Writes `temporary` and then renames it, so that the file appears whole or not at all. If
 * `next_name` is NULL, the file replaces `path`. Otherwise it replaces nothing, and takes the first
 * free name that next_name(path) proposes. Returns 0 or an errno value. */
int file_write_atomically(const char *path, file_namer next_name, const char *temporary,
                          const void *bytes, size_t size);

/* Passes the file to `take` in chunks of 32 KiB. Stops at an error, when `take` returns false, or
 * after the chunk that reaches `limit`. */
void file_read(const char *path, size_t limit,
               bool (*take)(void *context, const void *bytes, size_t size), void *context);

bool file_exists(const char *path);
void file_remove(const char *path);

/* False if the result is too long. It stays relative if the current folder is unknown. */
bool path_make_absolute(const char *path, char out[PATH_MAX]);
