#include "os/safe_read.h"

#include "os/clock.h"
#include "os/descriptor.h"
#include "os/memory_order.h"
#include "os/sandbox.h"
#include "os/self.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    ATTEMPTS = 3, /* at a read that fails for a passing reason */
};

#define FIRST_ASK_PAUSE_NS (50 * NS_PER_MS)
#define LONGEST_ASK_PAUSE_NS (5 * NS_PER_S) /* a question can cost a fork */
#define MEM_PATH "/proc/self/mem"

/* The answer that a reader got after it had had none. The application's threads may not ask, so
 * they use this one if their model has none. */
static _Atomic uint64_t late_answer; /* the filters in the high half; 0 for no answer */

/* The application may have closed our descriptor, and opened something else under its number. */
static bool owns_mem_fd(const safe_reader *reader)
{
    struct stat file;
    return reader->mem_fd >= 0 && fstat(reader->mem_fd, &file) == 0 &&
           file.st_dev == reader->mem_device && file.st_ino == reader->mem_inode;
}

static void close_mem_fd(safe_reader *reader)
{
    if (owns_mem_fd(reader)) {
        close(reader->mem_fd);
    }
    reader->mem_fd = -1;
}

/* That is the end only if the better ways have been refused too, and not just left untried. */
static void note_mem_refused(safe_reader *reader, int error)
{
    reader->mem_errno = error;
    if (reader->is_for_app_threads || (reader->refused_calls & CALL_VM_READV)) {
        reader->method = READ_REFUSED;
    }
}

/* Returns 0 or an errno value. */
static int open_mem_fd(safe_reader *reader)
{
    struct stat wanted;
    struct stat file;
    int fd = stat(MEM_PATH, &wanted) == 0 ? open(MEM_PATH, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0) {
        return errno;
    }
    /* The application may have closed it already, and its own file must not be taken for ours. */
    fd = descriptor_above_stdio(fd);
    if (fd < 0 || fstat(fd, &file) != 0 || file.st_dev != wanted.st_dev ||
        file.st_mode != wanted.st_mode) {
        return EBADF;
    }
    reader->mem_fd = fd;
    reader->mem_device = file.st_dev;
    reader->mem_inode = file.st_ino;
    return 0;
}

/* If the file cannot be opened just now, reads fail until a recheck has opened it. */
static void use_proc_mem(safe_reader *reader)
{
    reader->method = READ_BY_PROC_MEM;
    if (owns_mem_fd(reader)) {
        return;
    }
    reader->mem_fd = -1;
    reader->mem_errno = open_mem_fd(reader);
    if (reader->mem_errno != 0 && !error_may_pass(reader->mem_errno)) {
        note_mem_refused(reader, reader->mem_errno);
    }
}

/* False if the result says nothing about the addresses. */
static bool read_by_proc_mem(safe_reader *reader, const struct iovec *pieces, size_t count,
                             char *out, size_t *whole)
{
    if (reader->mem_fd < 0) {
        return false;
    }
    int error = 0;
    for (*whole = 0; *whole < count; ++*whole) {
        const struct iovec *piece = &pieces[*whole];
        ssize_t copied =
            pread(reader->mem_fd, out, piece->iov_len, (off_t)(uintptr_t)piece->iov_base);
        if (copied != (ssize_t)piece->iov_len) {
            error = copied < 0 ? errno : 0;
            break;
        }
        out += copied;
    }
    /* Checked after a success too: another file under our number may have given the bytes. */
    if (!owns_mem_fd(reader)) {
        use_proc_mem(reader);
        return false;
    }
    if (error == EPERM || error == ENOSYS || error == EACCES) {
        note_mem_refused(reader, error);
        return false;
    }
    reader->mem_errno = error;
    return !error_may_pass(error);
}

/* Both calls copy from the pieces to `out`. But the kernel looks up and pins each range of the
 * "remote" side, so with the pieces on the "local" side of a write, thirty of them take a fifth of
 * the time, and are copied that much closer to one instant. Only `out` is ever written. */
static long copy_by_vm(safe_reader *reader, const struct iovec *pieces, size_t count, void *out)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += pieces[i].iov_len;
    }
    /* On an application's thread a signal handler may fork here, and the child must not write to
     * its parent. It either sees the flag, or finds that _abandon() has emptied the target. */
    reader->target = (struct iovec){out, size};
    atomic_signal_fence(memory_order_seq_cst);
    /* Raw calls, as a sanitizer's wrappers would report the freed memory that we expect to meet. */
    if (reader->method == READ_BY_VM_WRITEV && !reader->is_abandoned) {
        return syscall(SYS_process_vm_writev, reader->tid, pieces, count, &reader->target, 1, 0);
    }
    return syscall(SYS_process_vm_readv, reader->tid, &reader->target, 1, pieces, count, 0);
}

static void enter(safe_reader *reader, int32_t tid)
{
    bool may_write = reader->safe_calls & ~reader->refused_calls & CALL_VM_WRITEV;
    reader->has_checked_sandbox = true;
    reader->tid = tid;
    reader->method = may_write ? READ_BY_VM_WRITEV : READ_BY_VM_READV;
}

void safe_reader_enter_handler(safe_reader *reader, int32_t tid)
{
    enter(reader, tid);
    reader->is_in_handler = true;
}

static void check_sandbox(safe_reader *reader)
{
    uint64_t late = late_answer;
    if (reader->filters == FILTERS_UNKNOWN && late != 0) {
        reader->filters = (int32_t)(late >> 32);
        reader->safe_calls = (uint32_t)late & ~reader->refused_calls;
    }
    enter(reader, thread_native_id());
    if (!(reader->safe_calls & CALL_VM_READV) || reader->filters == FILTERS_UNKNOWN ||
        sandbox_count_filters() != reader->filters) {
        use_proc_mem(reader);
    }
}

static void fall_back(safe_reader *reader)
{
    reader->vm_errno = errno;
    if (reader->method == READ_BY_VM_WRITEV) {
        reader->refused_calls |= CALL_VM_WRITEV;
        reader->method = READ_BY_VM_READV;
    } else {
        reader->refused_calls |= CALL_VM_READV;
        use_proc_mem(reader);
    }
}

/* False if the result says nothing about the addresses. */
static bool try_read(safe_reader *reader, const struct iovec *pieces, size_t count, void *out,
                     size_t *whole)
{
    while (reader->method < READ_BY_PROC_MEM) {
        long copied = copy_by_vm(reader, pieces, count, out);
        bool has_other_way = reader->method == READ_BY_VM_WRITEV || !reader->is_in_handler;
        if (copied < 0 && (error_may_pass(errno) || (errno != EFAULT && !has_other_way))) {
            reader->vm_errno = errno;
            return false;
        }
        if (copied < 0 && errno != EFAULT) {
            fall_back(reader);
            continue;
        }
        for (*whole = 0; *whole < count && copied >= (long)pieces[*whole].iov_len; ++*whole) {
            copied -= (long)pieces[*whole].iov_len;
        }
        return true;
    }
    return reader->method == READ_BY_PROC_MEM &&
           read_by_proc_mem(reader, pieces, count, out, whole);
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
    if (reader->method == READ_REFUSED) {
        return 0;
    }
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        size_t whole;
        order_loads();
        bool is_conclusive = try_read(reader, pieces, count, out, &whole);
        order_loads(); /* a system call is no barrier */
        if (is_conclusive) {
            return whole;
        }
    }
    reader->failures++;
    return 0;
}

size_t safe_read_words(safe_reader *reader, const uintptr_t *addresses, size_t count,
                       uintptr_t *out)
{
    struct iovec pieces[SAFE_READ_MAX_WORDS];
    for (size_t i = 0; i < count; i++) {
        pieces[i] = (struct iovec){(void *)addresses[i], sizeof *out};
        /* The kernel would wait for each miss of the TLB in turn, and take four times as long. A
         * prefetch cannot fault. */
        __builtin_prefetch(pieces[i].iov_base);
    }
    return count > 0 ? safe_read(reader, pieces, count, out) : 0;
}

/* An application's thread may fork between two reads, in a finalizer or a signal handler. `tid`
 * then names the parent, which the child would write to. Our own threads never fork. */
static void prefer_writev(safe_reader *reader)
{
    /* A sandbox that refuses process_vm_readv is taken to refuse process_vm_writev too. */
    if (reader->is_adopted && reader->method == READ_BY_VM_READV &&
        (reader->safe_calls & ~reader->refused_calls & CALL_VM_WRITEV)) {
        reader->method = READ_BY_VM_WRITEV;
    }
}

static void take_answer(safe_reader *reader, sandbox_answer answer)
{
    if (answer.filters == FILTERS_UNKNOWN) {
        int64_t pause_ns = reader->ask_pause_ns > 0 ? 2 * reader->ask_pause_ns : FIRST_ASK_PAUSE_NS;
        reader->ask_pause_ns = pause_ns < LONGEST_ASK_PAUSE_NS ? pause_ns : LONGEST_ASK_PAUSE_NS;
        reader->ask_at_ns = clock_monotonic_ns() + reader->ask_pause_ns;
    } else {
        reader->ask_pause_ns = 0;
        reader->refused_calls |= ~answer.safe_calls;
    }
    reader->safe_calls = answer.safe_calls & ~reader->refused_calls;
    reader->filters = answer.filters;
}

static bool can_read(safe_reader *reader)
{
    uint64_t source = 1;
    uint64_t copy = 0;
    return safe_read(reader, &(struct iovec){&source, sizeof source}, 1, &copy) == 1;
}

/* Goes by the calling thread's last answer. Returns whether a read works now. */
static bool choose_method(safe_reader *reader)
{
    int64_t pause_ns = reader->ask_pause_ns;
    bool had_no_answer = reader->filters == FILTERS_UNKNOWN;
    take_answer(reader, sandbox_last_answer());
    if (reader->safe_calls & CALL_VM_READV) {
        close_mem_fd(reader);
        reader->method = READ_BY_VM_READV;
    } else {
        reader->vm_errno = reader->refused_calls & CALL_VM_READV ? EPERM : EAGAIN;
        use_proc_mem(reader);
    }
    uint64_t failures = reader->failures;
    bool works = can_read(reader);
    if (!works && reader->failures == failures && reader->method != READ_REFUSED) {
        reader->mem_errno = errno;
        reader->method = READ_REFUSED;
    } else if (!works && reader->method < READ_BY_PROC_MEM) {
        /* A shortage, or a filter that answers like one. Do without the call, and try it later. */
        reader->ask_pause_ns = pause_ns;
        take_answer(reader, (sandbox_answer){FILTERS_UNKNOWN, reader->safe_calls});
        use_proc_mem(reader);
        works = can_read(reader);
    }
    if (had_no_answer && reader->filters != FILTERS_UNKNOWN) {
        late_answer = (uint64_t)(uint32_t)reader->filters << 32 | reader->safe_calls;
    }
    prefer_writev(reader);
    return works;
}

static bool ask_and_choose(safe_reader *reader)
{
    sandbox_safe_calls();
    return choose_method(reader);
}

bool safe_reader_open(safe_reader *reader)
{
    *reader = (safe_reader){.mem_fd = -1, .tid = thread_native_id()};
    return ask_and_choose(reader);
}

void safe_reader_close(safe_reader *reader)
{
    close_mem_fd(reader);
    reader->method = READ_REFUSED;
}

void safe_reader_abandon(safe_reader *reader)
{
    safe_reader_close(reader); /* an inherited /proc/self/mem is the parent's memory */
    reader->is_abandoned = true;
    reader->target.iov_len = 0;
}

void safe_reader_adopt(safe_reader *reader)
{
    /* Not the process id, which names no memory once the main thread has ended. */
    reader->tid = thread_native_id();
    reader->is_adopted = true;

    /* A thread that was started after a fork has the filters that were added in the meantime. */
    if (reader->method != READ_REFUSED) {
        choose_method(reader);
    } else {
        reader->safe_calls &= sandbox_last_answer().safe_calls;
    }
}

static bool should_ask(safe_reader *reader)
{
    if (reader->filters != FILTERS_UNKNOWN) {
        return reader->filters == 0 && reader->method < READ_BY_PROC_MEM && sandbox_is_filtered();
    }
    if (reader->method == READ_REFUSED || clock_monotonic_ns() < reader->ask_at_ns) {
        return false;
    }
    /* If only the count is lacking, a fork is of no use until that can be had. */
    if (reader->method < READ_BY_PROC_MEM && sandbox_count_filters() == FILTERS_UNKNOWN) {
        take_answer(reader, sandbox_last_answer());
        return false;
    }
    return true;
}

void safe_reader_recheck(safe_reader *reader)
{
    if (should_ask(reader)) {
        ask_and_choose(reader);
    } else if (reader->method == READ_BY_PROC_MEM) {
        use_proc_mem(reader);
    }
}

safe_reader safe_reader_for_app_threads(const safe_reader *model)
{
    return (safe_reader){
        .safe_calls = model->method < READ_BY_PROC_MEM ? model->safe_calls : 0,
        .refused_calls = model->refused_calls,
        .filters = model->filters,
        .is_for_app_threads = true,
        .mem_fd = -1,
    };
}

void safe_reader_leave(safe_reader *reader)
{
    safe_reader_close(reader);
    reader->has_checked_sandbox = reader->is_in_handler = false;
}
