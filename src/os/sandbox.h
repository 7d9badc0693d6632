/* sandbox.h: which of our less common system calls this process may make.
 *
 * Ownership: nothing to own.
 * Threads:   any thread; the answer is for the calling thread's filters.
 * Fork:      nothing to do; the child inherits the filters together with the answer.
 * Limits:    under a seccomp filter, asking costs one fork. The answer is kept until another filter
 *            is added, where the kernel shows their number (Linux 5.9). If the question
 *            cannot be asked, no untried call counts as safe, and the next caller asks again.
 */
#pragma once

#include "os/thread_status.h"

#include <stdbool.h>
#include <sys/syscall.h>

#ifndef SYS_close_range
#define SYS_close_range 436 /* on every architecture, from Linux 5.9 */
#endif

typedef enum {
    CALL_VM_READV = 1,
    CALL_VM_WRITEV = 2,
    CALL_SCHED_SETATTR = 4,
    CALL_CLOSE_RANGE = 8,
    CALL_CAPGET = 16,
    CALL_CAPSET = 32,
    CALLS_FOR_TIMERS = 63 << 6, /* the six that CPU timers need */
    CALL_TGKILL = 1 << 12,
    CALLS_FOR_CONTROL = 1023 << 12, /* that one, and nine more that the control socket needs */
} sandbox_call;

bool sandbox_is_filtered(void);
int sandbox_count_filters(void);

/* For a signal handler, which must not open the file that has the count. It goes by the thread's
 * earlier count, and whether it had given up new privileges then, as it must to add a filter. So it
 * misses a filter that is added on top of both. */
bool sandbox_has_new_filter(int filters, bool had_no_new_privileges);

/* Whether an errno value tells of a shortage that may pass, and not of a refusal. */
bool error_may_pass(int error);

/* The calls that will not kill us. They may still be refused with an error. */
unsigned sandbox_safe_calls(void);

/* A new thread has the filters of the one that started it, and so can be given its answer. */
typedef struct {
    int filters; /* with FILTERS_UNKNOWN, more calls may be safe than those below */
    unsigned safe_calls;
} sandbox_answer;

sandbox_answer sandbox_for_new_thread(void);
void sandbox_inherit(sandbox_answer inherited);
sandbox_answer sandbox_last_answer(void); /* makes no system call */

/* Whether the calling thread has an answer that needs no fork. It takes `other`, which is another
 * thread's, if that is for as many filters as it has. */
bool sandbox_is_known(sandbox_answer other);
