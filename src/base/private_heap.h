/* private_heap.h: the profiler's replacement for malloc().
 *
 * glibc reserves 64 MiB of address space for each thread that calls malloc() or free(), and takes a
 * lock that a thread interrupted by SIGTERM may hold. This heap does neither.
 *
 * Ownership: one per process. A block is freed with private_free(), and never with free().
 * Threads:   any thread may call. There is no lock, so every call is async-signal-safe.
 * Fork:      the child may go on using it, whatever other threads were doing.
 * Limits:    a freed block of up to 32 KiB is kept for another of its size; larger ones go back to
 *            the kernel.
 *
 * AddressSanitizer finds overruns and late uses here too, but no leaks. With
 * PRIVATE_HEAP_USES_MALLOC every call goes to malloc(), where a sanitizer can check more. That is
 * only for a build in which no signal handler can interrupt malloc().
 */
#pragma once

#include <stddef.h>

/* As in the C library. */
void *private_malloc(size_t size);
void *private_calloc(size_t count, size_t size);
void *private_realloc(void *block, size_t size);
char *private_strdup(const char *string);
void private_free(void *block);
