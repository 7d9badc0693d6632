#include "os/core_wait.h"

#include "os/thread_locals.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

int64_t core_wait_ns(void)
{
    int fd = this_thread()->has_private_descriptors
                 ? open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC)
                 : -1;
    if (fd < 0) {
        return -1;
    }
    char line[80] = {0};
    ssize_t size = read(fd, line, sizeof line - 1);
    close(fd);
    /* Time on a core, time waiting, and the number of turns. A kernel that does not keep these
     * gives zeros. */
    char *field = line;
    (void)strtoll(field, &field, 10);
    int64_t waited_ns = strtoll(field, &field, 10);
    return size > 0 && strtoll(field, NULL, 10) > 0 ? waited_ns : -1;
}
