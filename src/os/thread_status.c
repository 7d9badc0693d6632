#include "os/thread_status.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    STATUS_BYTES = 4096
};

static uint64_t field(const char *status, const char *key, int base, uint64_t if_absent)
{
    const char *line = strstr(status, key);
    return line != NULL ? strtoull(line + strlen(key), NULL, base) : if_absent;
}

int thread_status_read(int32_t tid, thread_status *out)
{
    char status[STATUS_BYTES];
    char path[64] = "/proc/thread-self/status";
    if (tid != 0) {
        (void)snprintf(path, sizeof path, "/proc/self/task/%d/status", tid);
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return errno;
    }
    ssize_t size = read(fd, status, sizeof status - 1);
    close(fd);
    status[size > 0 ? size : 0] = '\0';
    if (strncmp(status, "Name:", strlen("Name:")) != 0) {
        return EBADF; /* the read failed, or the application has reused the number */
    }
    int filters = (int)field(status, "\nSeccomp_filters:", 10, 0);
    bool is_filtered = field(status, "\nSeccomp:", 10, 1) != 0;
    *out = (thread_status){field(status, "\nSigBlk:", 16, UINT64_MAX),
                           is_filtered && filters == 0 ? FILTERS_UNCOUNTED : filters,
                           field(status, "\nNoNewPrivs:", 10, 1) != 0};
    return 0;
}
