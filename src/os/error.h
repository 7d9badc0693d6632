/* error.h: the system's words for an errno value. Any thread may call. */
#pragma once

#include <errno.h>
#include <stdio.h>

/* Returns `out`. Not strerror_r(), which glibc and musl declare differently. */
static inline const char *describe_errno(int error, char *out, size_t size)
{
    int saved_errno = errno;
    errno = error;
    snprintf(out, size, "%m");
    errno = saved_errno;
    return out;
}
