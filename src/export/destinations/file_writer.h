/* file_writer.h: the thread that writes profiles, so that a disk that hangs holds up nothing else.
 *
 * A profile becomes <path>.<pid>.<seq>.pprof, and never replaces another file. A checkpoint
 * replaces <path>.<pid>.<token>.partial, which is removed once the next profile is written. With
 * `replaces`, each replaces <path> itself instead. Every file appears whole or not at all.
 *
 * The thread lasts, because starting one for each write would call malloc() on the export thread.
 *
 * Ownership: the body is copied, because a write that hangs may outlive the profiler.
 * Threads:   one at a time. The exporter's owner starts, pauses and resumes _thread().
 * Fork:      the child leaves it alone.
 * Limits:    one write at a time. _free() waits for it until it is 0.8 s old.
 */
#pragma once

#include "base/buffer.h"
#include "base/pausable_thread.h"

typedef struct file_writer file_writer;

file_writer *file_writer_new(const char *path, bool replaces); /* NULL when out of memory */
pausable_thread *file_writer_thread(file_writer *writer);

bool file_writer_begin(file_writer *writer, const buffer *body, bool is_checkpoint); /* likewise */
bool file_writer_is_done(const file_writer *writer, int *error); /* 0 or an errno value */

void file_writer_free(file_writer *writer, bool removes_checkpoint); /* accepts NULL */
