/* allocators.h: the place in each of CPython's three allocator domains where a hook belongs.
 *
 * That is beneath tracemalloc. When it stops, it puts back what it found at its start, and so would
 * throw out a hook that had been put on top of it.
 *
 * Threads: with the GIL, one at a time, except for _peek().
 * Fork:    still true in the child.
 */
#pragma once

#include <Python.h>

#include <stdbool.h>

enum {
    ALLOCATOR_DOMAINS = PYMEM_DOMAIN_OBJ + 1
};

PyMemAllocatorEx allocator_get(PyMemAllocatorDomain domain);

/* False, with nothing changed, unless `expected` is still what _get() would give. */
bool allocator_replace(PyMemAllocatorDomain domain, PyMemAllocatorEx expected,
                       PyMemAllocatorEx allocator);

/* The outermost one, which may be tracemalloc's. After a _replace(), from any thread; it takes no
 * lock. False if it cannot be told. */
bool allocator_peek(PyMemAllocatorDomain domain, PyMemAllocatorEx *out);
