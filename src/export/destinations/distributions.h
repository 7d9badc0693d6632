/* distributions.h: lists the installed Python distributions, from their metadata files.
 *
 * Any thread may call, and the call may block on the disk. It reads up to 8 MiB of each file, and
 * leaves out names and paths that are not printable ASCII.
 */
#pragma once

#include "base/intern_table.h"

typedef struct {
    const char *folder;
    text name;
    text version;
    intern_table paths;      /* its packages and modules, relative to `folder` */
    intern_table namespaces; /* folders that it shares with others, such as google/ */
} distribution;

/* `dist` is valid only during the call. Returns false to stop. */
typedef bool (*distribution_visitor)(void *context, const distribution *dist);

/* Skips the first *position entries of the folder, and advances it over those that it reads. */
void distributions_for_each(const char *folder, size_t *position, distribution_visitor visit,
                            void *context);
