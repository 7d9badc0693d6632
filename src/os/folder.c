#include "os/folder.h"

#include "os/descriptor.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    READ_BYTES = 32 << 10
};

/* Not opendir(), which calls malloc(). On 64-bit Linux, `struct dirent` is the kernel's record. */
void folder_list(const char *path, bool (*visit)(void *context, const char *name), void *context)
{
    int fd = descriptor_above_stdio(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (fd < 0) {
        return;
    }
    alignas(struct dirent) char records[READ_BYTES];
    for (bool wants_more = true; wants_more;) {
        long size = syscall(SYS_getdents64, fd, records, sizeof records);
        wants_more = size > 0;
        for (long at = 0; wants_more && at < size;) {
            wants_more = visit(context, records + at + offsetof(struct dirent, d_name));
            at += ((const struct dirent *)(records + at))->d_reclen;
        }
    }
    close(fd);
}
