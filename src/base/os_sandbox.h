/* os_sandbox.h: which of our less common system calls this process may make.
 *
 * Ownership: nothing to own.
 * Threads:   any thread; the answer is for the calling thread's filters.
 * Fork:      nothing to do.
 * Limits:    under a seccomp filter, asking costs one fork.
 */
#pragma once

#include <stdbool.h>

typedef enum {
    CALL_VM_READV = 1,
    CALL_VM_WRITEV = 2,
    CALL_SCHED_SETATTR = 4,
} sandbox_call;

bool sandbox_is_filtered(void);

/* The calls that will not kill us. They may still be refused with an error. */
unsigned sandbox_safe_calls(void);
