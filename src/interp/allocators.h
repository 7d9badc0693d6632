/* allocators.h: the place in each of CPython's three allocator domains where a hook belongs.
 *
 * That is beneath tracemalloc. When it stops, it puts back what it found at its start, and so would
 * throw out a hook that had been put on top of it.
 *
 * Threads: with the GIL, one at a time, except for _is_wrapped().
 * Fork:    still true in the child.
 */
#pragma once

#include <Python.h>

#include <stdbool.h>

enum {
    ALLOCATOR_DOMAINS = PYMEM_DOMAIN_OBJ + 1
};

PyMemAllocatorEx allocator_get(PyMemAllocatorDomain domain);
void allocator_set(PyMemAllocatorDomain domain, PyMemAllocatorEx allocator);

/* Whether PyMem_RawMalloc() calls something else than `hook` first. After an _set(), from any
 * thread; it takes no lock. */
bool raw_allocator_is_wrapped(void *(*hook)(void *, size_t));
