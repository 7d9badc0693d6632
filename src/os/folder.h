/* folder.h: lists a folder. Any thread may call, and the call may block on the disk. */
#pragma once

#include <stdbool.h>

/* Stops when `visit` returns false. A folder that cannot be opened has no entries. */
void folder_list(const char *path, bool (*visit)(void *context, const char *name), void *context);
