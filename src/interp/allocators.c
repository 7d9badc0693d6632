#include "interp/cpython.h"

#include "interp/allocators.h"

#include <stdatomic.h>

static void get_outermost(PyMemAllocatorEx all[ALLOCATOR_DOMAINS])
{
    for (int domain = 0; domain < ALLOCATOR_DOMAINS; domain++) {
        PyMem_GetAllocator(domain, &all[domain]);
    }
}

/* The `ctx` of each tracemalloc hook points to the allocator that it wraps, and those three are
 * adjacent in memory. Returns NULL unless tracemalloc is running and is the outermost hook. */
static PyMemAllocatorEx *wrapped_by_tracemalloc(PyMemAllocatorDomain domain)
{
    PyMemAllocatorEx all[ALLOCATOR_DOMAINS];
    get_outermost(all);
    uintptr_t raw = ADDRESS(all[PYMEM_DOMAIN_RAW].ctx);
    bool is_outermost = ADDRESS(all[PYMEM_DOMAIN_MEM].ctx) == raw - sizeof *all &&
                        ADDRESS(all[PYMEM_DOMAIN_OBJ].ctx) == raw + sizeof *all;
    const int not_tracing = -2;
    return is_outermost && PyTraceMalloc_Untrack(0, 0) != not_tracing ? all[domain].ctx : NULL;
}

PyMemAllocatorEx allocator_get(PyMemAllocatorDomain domain)
{
    PyMemAllocatorEx outermost;
    PyMem_GetAllocator(domain, &outermost);
    const PyMemAllocatorEx *wrapped = wrapped_by_tracemalloc(domain);
    return wrapped != NULL ? *wrapped : outermost;
}

/* From 3.12, PyMem_GetAllocator() takes a lock and may release the GIL, so _peek() avoids it. */
static _Atomic(const PyMemAllocatorEx *) outermost_allocators;

static void find_outermost(void)
{
#if PY_AT_LEAST(12)
    PyMemAllocatorEx all[ALLOCATOR_DOMAINS];
    get_outermost(all);
    outermost_allocators =
        memmem(&_PyRuntime, offsetof(_PyRuntimeState, _main_interpreter), all, sizeof all);
#endif
}

bool allocator_peek(PyMemAllocatorDomain domain, PyMemAllocatorEx *out)
{
    if (!PY_AT_LEAST(12)) {
        PyMem_GetAllocator(domain, out);
        return true;
    }
    const PyMemAllocatorEx *all = outermost_allocators;
    if (all != NULL) {
        *out = all[domain];
    }
    return all != NULL;
}

bool allocator_replace(PyMemAllocatorDomain domain, PyMemAllocatorEx expected,
                       PyMemAllocatorEx allocator)
{
    find_outermost();
    PyMemAllocatorEx outermost;
    PyMemAllocatorEx *wrapped = wrapped_by_tracemalloc(domain);
    PyMem_GetAllocator(domain, &outermost);
    if (memcmp(wrapped != NULL ? wrapped : &outermost, &expected, sizeof expected) != 0) {
        return false;
    }
    if (wrapped != NULL) {
        *wrapped = allocator;
    } else {
        PyMem_SetAllocator(domain, &allocator);
    }
    return true;
}
