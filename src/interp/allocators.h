/* allocators.h: gets and replaces the allocator of each of CPython's three domains.
 *
 * A hook goes underneath tracemalloc. When tracemalloc stops, it restores the allocators that it
 * found at its start, which would remove a hook that had been installed on top of it.
 *
 * Threads:   one at a time, with the GIL, except for _peek() and _is_builtin().
 * Fork:      nothing to do.
 */
#pragma once

#include <Python.h>

#include <stdbool.h>

enum {
    ALLOCATOR_DOMAINS = PYMEM_DOMAIN_OBJ + 1
};

PyMemAllocatorEx allocator_get(PyMemAllocatorDomain domain);

/* Whether it is CPython's malloc, pymalloc or mimalloc, with no hook of anyone's on top. */
bool allocator_is_builtin(PyMemAllocatorEx allocator);
bool allocators_may_be_pooled(void); /* false in a build that never uses pymalloc */

/* Returns false and changes nothing if _get() would no longer return `expected`. */
bool allocator_replace(PyMemAllocatorDomain domain, PyMemAllocatorEx expected,
                       PyMemAllocatorEx allocator);

/* Gets the outermost allocator, which may be tracemalloc's; false if it cannot be found. Takes no
 * lock, and may be called from any thread once _replace() has been. */
bool allocator_peek(PyMemAllocatorDomain domain, PyMemAllocatorEx *out);
