/* pages.h: readable pages of known content, with an unmapped one after them. */
#pragma once

#include "check.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    uint8_t *start;
    uint8_t *hole;      /* the first byte that is not mapped */
    uint8_t *forbidden; /* mapped, with no access */
    size_t page;
} pages;

/* The hole has neighbours on both sides, so only a mapping of one page could fill it. */
static inline pages pages_map(size_t readable_bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = (readable_bytes + page - 1) / page * page;
    uint8_t *start =
        mmap(NULL, size + (2 * page), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    for (size_t i = 0; i < size; i++) {
        start[i] = (uint8_t)(i % 251);
    }
    CHECK_EQ(munmap(start + size, page), 0);
    CHECK_EQ(mprotect(start + size + page, page, PROT_NONE), 0);
    return (pages){start, start + size, start + size + page, page};
}
