/* shortages.c: preloaded by test_shortages.py, to make system calls fail for a while. */
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <sys/uio.h>

/* NOLINTBEGIN(misc-use-internal-linkage): ctypes and the loader use these. */

/* The errno value that each kind of call fails with, or 0. */
_Atomic int clone_error;
_Atomic int shared_mmap_error;
_Atomic int status_error;
_Atomic int mem_error;
_Atomic int read_error;

/* If not 0, only the reads that include this address fail. */
_Atomic size_t failing_address;

_Atomic int failed_calls;
_Atomic int clones;
_Atomic int vm_calls;
_Atomic int mem_opens;

static bool fails(int error)
{
    if (error != 0) {
        failed_calls++;
        errno = error;
    }
    return error != 0;
}

static bool includes_failing_address(const struct iovec *pieces, long count)
{
    size_t address = failing_address;
    for (long i = 0; i < count; i++) {
        if (address - (size_t)pieces[i].iov_base < pieces[i].iov_len) {
            return true;
        }
    }
    return address == 0;
}

static long (*real_syscall)(long, ...);
static int (*real_open)(const char *, int, ...);
static void *(*real_mmap)(void *, size_t, int, int, int, off_t);

static __attribute__((constructor)) void find_real_functions(void)
{
    real_syscall = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
    real_open = (int (*)(const char *, int, ...))dlsym(RTLD_NEXT, "open");
    real_mmap = (void *(*)(void *, size_t, int, int, int, off_t))dlsym(RTLD_NEXT, "mmap");
}

long syscall(long number, long a, long b, long c, long d, long e, long f)
{
    if (real_syscall == NULL) {
        find_real_functions();
    }
    if (number == SYS_clone) {
        clones++;
        if (fails(clone_error)) {
            return -1;
        }
    }
    bool is_read = number == SYS_process_vm_readv;
    if (is_read || number == SYS_process_vm_writev) {
        vm_calls++;
        if (includes_failing_address((const struct iovec *)(is_read ? d : b), is_read ? e : c) &&
            fails(read_error)) {
            return -1;
        }
    }
    return real_syscall(number, a, b, c, d, e, f);
}

int open(const char *path, int flags, mode_t mode)
{
    if (real_open == NULL) {
        find_real_functions();
    }
    bool is_mem = strcmp(path, "/proc/self/mem") == 0;
    mem_opens += is_mem;
    if ((is_mem && fails(mem_error)) ||
        (strcmp(path, "/proc/thread-self/status") == 0 && fails(status_error))) {
        return -1;
    }
    return real_open(path, flags, mode);
}

int open64(const char *path, int flags, mode_t mode)
{
    return open(path, flags, mode);
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    const int shared = 1; /* MAP_SHARED */
    if (real_mmap == NULL) {
        find_real_functions();
    }
    return (flags & shared) && fails(shared_mmap_error)
               ? (void *)-1
               : real_mmap(address, size, protection, flags, fd, offset);
}

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    return mmap(address, size, protection, flags, fd, offset);
}
/* NOLINTEND(misc-use-internal-linkage) */
