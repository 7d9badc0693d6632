/* handler_stack.h: spare stacks for a signal handler, as the interrupted thread may have little of
 * its own left.
 *
 * sigaltstack() would not do: only a thread can set its own, and the application's handlers would
 * move there too.
 *
 * Ownership: one pool per process. A stack is mapped at its first use, and kept.
 * Threads:   any; async-signal-safe.
 * Fork:      the child does without the stacks that were in use.
 * Limits:    64 stacks of 256 KiB, which leaves room for a handler that interrupts ours.
 */
#pragma once

#include <stdbool.h>

#if defined(__x86_64__) || defined(__aarch64__)
#define HAS_HANDLER_STACKS true
#else
#define HAS_HANDLER_STACKS false
#endif

/* False if no stack could be had, and so `function` was not called. */
bool handler_stack_call(void (*function)(void *), void *argument);
