#include "interp/cpython.h"

#include "interp/allocators.h"

#include <link.h>
#include <stdatomic.h>

/* The executable or library that holds the interpreter. */
static uintptr_t image_start;
static uintptr_t image_end;

static int note_image(struct dl_phdr_info *image, size_t Py_UNUSED(size), void *Py_UNUSED(data))
{
    uintptr_t start = UINTPTR_MAX;
    uintptr_t end = 0;
    for (size_t i = 0; i < image->dlpi_phnum; i++) {
        uintptr_t from = image->dlpi_addr + image->dlpi_phdr[i].p_vaddr;
        uintptr_t to = from + image->dlpi_phdr[i].p_memsz;
        if (image->dlpi_phdr[i].p_type == PT_LOAD) {
            start = from < start ? from : start;
            end = to > end ? to : end;
        }
    }
    /* A static function: the address of an exported one may be that of a stub in another image. */
    uintptr_t inside = (uintptr_t)PyBaseObject_Type.tp_dealloc;
    if (inside < start || inside >= end) {
        return 0;
    }
    image_start = start;
    image_end = end;
    return 1;
}

/* Not at first use: in a forked child, the loader's lock may be held for ever. */
static __attribute__((constructor)) void find_image(void)
{
    dl_iterate_phdr(note_image, NULL);
}

/* The debug hooks and tracemalloc's are in the image too, but have a context. */
bool allocator_is_builtin(PyMemAllocatorEx allocator)
{
    uintptr_t function = (uintptr_t)allocator.malloc;
    return allocator.ctx == NULL && function >= image_start && function < image_end;
}

bool allocators_may_be_pooled(void)
{
#ifdef Py_GIL_DISABLED
    return false;
#else
    return true;
#endif
}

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
