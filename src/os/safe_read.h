/* safe_read.h: copies this process's memory through the kernel, so a bad address is only an error.
 *
 * Ownership: the caller owns the reader, which may hold one descriptor.
 * Threads:   one at a time: the one that opened it, and then any that calls _adopt(). That makes
 *            reads faster, and is only for a thread that never forks.
 * Fork:      the child may only _abandon() it; that is async-signal-safe.
 * Limits:    SAFE_READ_MAX_PIECES pieces a call.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

enum {
    SAFE_READ_MAX_PIECES = 512,
    SAFE_READ_MAX_WORDS = 128,
    WORK_PER_CALL = 10,
};

/* From best to worst. A reader moves down the list for good when the kernel refuses it, and for a
 * while when the sandbox cannot be asked. */
typedef enum {
    READ_BY_VM_WRITEV,
    READ_BY_VM_READV,
    READ_BY_PROC_MEM,
    READ_REFUSED,
} read_method;

typedef struct {
    read_method method;
    unsigned safe_calls;
    unsigned refused_calls; /* for good */
    int filters;            /* as many as there were when the method was chosen */
    int64_t ask_at_ns;      /* these two pace the questions while that is FILTERS_UNKNOWN */
    int64_t ask_pause_ns;
    bool is_for_app_threads;
    bool has_checked_sandbox; /* since the last _leave() */
    bool is_in_handler;
    bool is_adopted;
    _Atomic bool is_abandoned;
    struct iovec target; /* of the copy that is being made */
    int vm_errno;        /* why each way was refused */
    int mem_errno;
    int64_t work; /* so far: one for each piece or page, and WORK_PER_CALL for each call */
    /* Reads that failed for a reason that says nothing about their addresses, such as ENOMEM or a
     * closed descriptor. Conclude nothing from a missing copy if this has risen meanwhile. */
    uint64_t failures;
    int32_t tid;
    int mem_fd;
    dev_t mem_device;
    ino_t mem_inode;
} safe_reader;

/* False when no way works. */
bool safe_reader_open(safe_reader *reader);
void safe_reader_close(safe_reader *reader);
void safe_reader_abandon(safe_reader *reader);
void safe_reader_adopt(safe_reader *reader);

/* Notices a sandbox that was entered after _open(), and repairs what has failed for a passing
 * reason. Call it after each sleep. */
void safe_reader_recheck(safe_reader *reader);

/* A reader that the application's threads use in a hook, one at a time. Each thread may have its
 * own seccomp filters, which its first read checks without starting a child process. `model` has
 * not been adopted. A thread calls _leave() when it is done. */
safe_reader safe_reader_for_app_threads(const safe_reader *model);
void safe_reader_leave(safe_reader *reader);

/* For a signal handler on thread `tid`, which has seen to its filters itself. Until _leave(), no
 * descriptor is opened: the application may be counting on the next number. */
void safe_reader_enter_handler(safe_reader *reader, int32_t tid);

/* Copies the pieces, in order and end to end, to `out`. Returns how many were copied: fewer than
 * `count` if one is unreadable, and maybe none at all if one lies outside user space. The copy
 * comes after the caller's earlier loads and before its later ones. On aarch64, neighbouring pieces
 * may be read out of order. */
size_t safe_read(safe_reader *reader, const struct iovec *pieces, size_t count, void *out);

/* The same for up to SAFE_READ_MAX_WORDS words that lie far apart and are in no cache. */
size_t safe_read_words(safe_reader *reader, const uintptr_t *addresses, size_t count,
                       uintptr_t *out);
