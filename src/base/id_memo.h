/* id_memo.h: remembers the id that a table has given to each key, to spare it the search.
 *
 * It is an addr_map, under that header's rules. A key is anything but UINT64_MAX.
 */
#pragma once

#include "base/addr_map.h"

static inline bool id_memo_get(const addr_map *memo, uint64_t key, uint32_t *id)
{
    uintptr_t found = (uintptr_t)addr_map_get(memo, key + 1);
    *id = (uint32_t)(found - 1);
    return found != 0;
}

/* Returns `id`. Out of memory it forgets, and the caller only does its work again. */
static inline uint32_t id_memo_put(addr_map *memo, uint64_t key, uint32_t id)
{
    addr_map_put(memo, key + 1, (void *)((uintptr_t)id + 1));
    return id;
}
