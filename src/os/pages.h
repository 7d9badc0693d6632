/* pages.h: memory straight from the kernel, apart from the application's heap. It starts as zeros,
 * and a page is resident only once it is written. Any thread may call. */
#pragma once

#include <stddef.h>

/* All three return NULL when out of memory. */
void *pages_map(size_t size);
void *pages_map_sparse(size_t size); /* for a table of which little is usually touched */
void *pages_grow(void *pages, size_t size, size_t new_size); /* may move them */

void pages_zero(void *pages, size_t size); /* async-signal-safe */
void pages_unmap(void *pages, size_t size);
