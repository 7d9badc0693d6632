#include "os/pages.h"

#include <string.h>
#include <sys/mman.h>

static void *map(size_t size, int flags)
{
    void *pages =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return pages != MAP_FAILED ? pages : NULL;
}

void *pages_map(size_t size)
{
    return map(size, 0);
}

void *pages_map_sparse(size_t size)
{
    void *pages = map(size, MAP_NORESERVE);
    if (pages != NULL) {
        madvise(pages, size, MADV_NOHUGEPAGE); /* otherwise the first touch may cost 2 MiB */
    }
    return pages;
}

void *pages_grow(void *pages, size_t size, size_t new_size)
{
#ifdef __SANITIZE_THREAD__
    /* ThreadSanitizer does not see mremap(), and would report a reused address as a race. */
    void *moved = pages_map(new_size);
    if (moved != NULL) {
        memcpy(moved, pages, size);
        pages_unmap(pages, size);
    }
    return moved;
#else
    void *moved = mremap(pages, size, new_size, MREMAP_MAYMOVE);
    return moved != MAP_FAILED ? moved : NULL;
#endif
}

void pages_zero(void *pages, size_t size)
{
    if (madvise(pages, size, MADV_DONTNEED) != 0) { /* it fails on locked memory */
        memset(pages, 0, size);
    }
}

void pages_unmap(void *pages, size_t size)
{
    munmap(pages, size);
}
