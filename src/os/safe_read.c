#include "os/safe_read.h"

#include "os/descriptor.h"
#include "os/sandbox.h"
#include "os/self.h"
#include "os/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PIECES_WORTH_A_WRITE = 5
};

/* The application may have closed our descriptor, and opened something else under its number. */
static bool owns_mem_fd(const safe_reader *reader)
{
    struct stat file;
    return reader->mem_fd >= 0 && fstat(reader->mem_fd, &file) == 0 &&
           file.st_dev == reader->mem_device && file.st_ino == reader->mem_inode;
}

static void use_proc_mem(safe_reader *reader)
{
    struct stat file;
    reader->mem_fd = descriptor_above_stdio(open("/proc/self/mem", O_RDONLY | O_CLOEXEC));
    if (reader->mem_fd < 0 || fstat(reader->mem_fd, &file) != 0) {
        reader->mem_errno = errno;
        reader->method = READ_REFUSED;
        return;
    }
    reader->mem_device = file.st_dev;
    reader->mem_inode = file.st_ino;
    reader->method = READ_BY_PROC_MEM;
}

static size_t read_by_proc_mem(safe_reader *reader, const struct iovec *pieces, size_t count,
                               char *out)
{
    for (size_t i = 0; i < count; i++) {
        ssize_t copied =
            pread(reader->mem_fd, out, pieces[i].iov_len, (off_t)(uintptr_t)pieces[i].iov_base);
        if (copied < 0 && (errno == EPERM || errno == ENOSYS || errno == EACCES)) {
            reader->mem_errno = errno;
            reader->method = READ_REFUSED;
        }
        if (copied != (ssize_t)pieces[i].iov_len) {
            return i;
        }
        out += copied;
    }
    return count;
}

/* Both calls copy from the pieces to `out`. But the kernel looks up and pins each range of the
 * "remote" side, so with the pieces on the "local" side of a write, thirty of them take a fifth of
 * the time, and are copied that much closer to one instant. Only `out` is ever written. */
static long copy_by_vm(const safe_reader *reader, const struct iovec *pieces, size_t count,
                       void *out)
{
    struct iovec whole = {.iov_base = out};
    for (size_t i = 0; i < count; i++) {
        whole.iov_len += pieces[i].iov_len;
    }
    /* Raw calls, as a sanitizer's wrappers would report the freed memory that we expect to meet. */
    if (reader->method == READ_BY_VM_WRITEV) {
        return syscall(SYS_process_vm_writev, reader->tid, pieces, count, &whole, 1, 0);
    }
    return syscall(SYS_process_vm_readv, reader->tid, &whole, 1, pieces, count, 0);
}

/* Signals are blocked, as a handler that forked here would have the child write to its parent. */
static long copy_on_app_thread(safe_reader *reader, const struct iovec *pieces, size_t count,
                               void *out)
{
    if (count < PIECES_WORTH_A_WRITE || !(reader->safe_calls & CALL_VM_WRITEV)) {
        return copy_by_vm(reader, pieces, count, out);
    }
    sigset_t before = signals_block();
    safe_reader writer = {.method = READ_BY_VM_WRITEV, .tid = thread_native_id()};
    long copied = copy_by_vm(&writer, pieces, count, out);
    signals_restore(&before);
    if (copied < 0 && errno != EFAULT) {
        reader->safe_calls &= ~(unsigned)CALL_VM_WRITEV;
        return copy_by_vm(reader, pieces, count, out);
    }
    return copied;
}

static void check_sandbox(safe_reader *reader)
{
    reader->has_checked_sandbox = true;
    reader->tid = thread_native_id();
    reader->method = READ_BY_VM_READV;
    if (!(reader->safe_calls & CALL_VM_READV) || sandbox_count_filters() != reader->filters) {
        use_proc_mem(reader);
    }
}

static void fall_back(safe_reader *reader)
{
    reader->vm_errno = errno;
    if (reader->method == READ_BY_VM_WRITEV) {
        reader->method = READ_BY_VM_READV;
    } else {
        use_proc_mem(reader);
    }
}

size_t safe_read(safe_reader *reader, const struct iovec *pieces, size_t count, void *out)
{
    if (reader->is_for_app_threads && !reader->has_checked_sandbox) {
        check_sandbox(reader);
    }
    reader->work += WORK_PER_CALL;
    for (size_t i = 0; i < count; i++) {
        reader->work += 1 + (int64_t)(pieces[i].iov_len / 4096);
    }
    while (reader->method < READ_BY_PROC_MEM) {
        long copied = reader->is_for_app_threads ? copy_on_app_thread(reader, pieces, count, out)
                                                 : copy_by_vm(reader, pieces, count, out);
        if (copied < 0 && errno != EFAULT && errno != ENOMEM) {
            fall_back(reader);
            continue;
        }
        size_t whole = 0;
        for (; whole < count && copied >= (long)pieces[whole].iov_len; whole++) {
            copied -= (long)pieces[whole].iov_len;
        }
        return whole;
    }
    return reader->method == READ_BY_PROC_MEM ? read_by_proc_mem(reader, pieces, count, out) : 0;
}

/* An application's thread may fork between two reads, in a finalizer or a signal handler. `tid`
 * then names the parent, which the child would write to. Our own threads never fork. */
static void prefer_writev(safe_reader *reader)
{
    /* A sandbox that refuses process_vm_readv is taken to refuse process_vm_writev too. */
    if (reader->is_adopted && reader->method == READ_BY_VM_READV &&
        (reader->safe_calls & CALL_VM_WRITEV)) {
        reader->method = READ_BY_VM_WRITEV;
    }
}

static void choose_method(safe_reader *reader, unsigned safe_calls)
{
    reader->filters = sandbox_last_answer().filters;
    reader->safe_calls = safe_calls;
    reader->method = READ_BY_VM_READV;
    if (!(reader->safe_calls & CALL_VM_READV)) {
        errno = EPERM;
        fall_back(reader);
    }
    uint64_t source = 1;
    uint64_t copy = 0;
    struct iovec piece = {&source, sizeof source};
    if (safe_read(reader, &piece, 1, &copy) != 1 && reader->method != READ_REFUSED) {
        reader->mem_errno = errno;
        reader->method = READ_REFUSED;
    }
    prefer_writev(reader);
}

bool safe_reader_open(safe_reader *reader)
{
    *reader = (safe_reader){.mem_fd = -1, .tid = thread_native_id()};
    choose_method(reader, sandbox_safe_calls());
    return reader->method != READ_REFUSED;
}

void safe_reader_close(safe_reader *reader)
{
    if (owns_mem_fd(reader)) {
        close(reader->mem_fd);
    }
    reader->mem_fd = -1;
    reader->method = READ_REFUSED;
}

void safe_reader_adopt(safe_reader *reader)
{
    /* Not the process id, which names no memory once the main thread has ended. */
    reader->tid = thread_native_id();

    /* A thread that was started after a fork has the filters that were added in the meantime. */
    unsigned safe_calls = reader->safe_calls & sandbox_last_answer().safe_calls;
    if (safe_calls != reader->safe_calls && reader->method < READ_BY_PROC_MEM) {
        choose_method(reader, safe_calls);
    }
    reader->safe_calls = safe_calls;
    if (!reader->is_adopted) {
        reader->is_adopted = true;
        prefer_writev(reader);
    }
}

void safe_reader_recheck(safe_reader *reader)
{
    if (reader->method == READ_BY_PROC_MEM && !owns_mem_fd(reader)) {
        use_proc_mem(reader);
    } else if (reader->method < READ_BY_PROC_MEM && reader->filters == 0 && sandbox_is_filtered()) {
        choose_method(reader, sandbox_safe_calls());
    }
}

safe_reader safe_reader_for_app_threads(const safe_reader *model)
{
    return (safe_reader){
        .safe_calls = model->method < READ_BY_PROC_MEM ? model->safe_calls : 0,
        .filters = model->filters,
        .is_for_app_threads = true,
        .mem_fd = -1,
    };
}

void safe_reader_leave(safe_reader *reader)
{
    safe_reader_close(reader);
    reader->has_checked_sandbox = false;
}
