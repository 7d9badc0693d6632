/* id_memo.h: remembers what each id of a window has become in an encoder's own tables.
 *
 * Ownership, threads, fork and limits: as addr_map.h, which it is.
 */
#pragma once

#include "base/addr_map.h"

static inline bool id_memo_get(const addr_map *memo, uint32_t id, uint32_t *out)
{
    uintptr_t found = (uintptr_t)addr_map_get(memo, (uint64_t)id + 1);
    *out = (uint32_t)(found - 1);
    return found != 0;
}

/* Returns `value`. Out of memory it forgets, and the caller only does its work again. */
static inline uint32_t id_memo_put(addr_map *memo, uint32_t id, uint32_t value)
{
    addr_map_put(memo, (uint64_t)id + 1, (void *)((uintptr_t)value + 1));
    return value;
}
