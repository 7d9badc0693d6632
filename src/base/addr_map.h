/* addr_map.h: a hash map from addresses, or other non-zero integers, to pointers.
 *
 * Ownership: the map owns its slots, not what they point at. All zeros is an empty map.
 * Threads:   no lock inside.
 * Fork:      the child abandons it.
 * Limits:    none of its own; the caller caps what it puts in.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t key; /* 0 in an empty slot */
    void *value;
} addr_slot;

typedef struct {
    addr_slot *slots;
    size_t capacity;
    size_t count;
} addr_map;

void *addr_map_get(const addr_map *map, uint64_t key);       /* NULL when absent */
bool addr_map_put(addr_map *map, uint64_t key, void *value); /* false when out of memory */
void addr_map_remove(addr_map *map, uint64_t key);
void addr_map_clear(addr_map *map);
void addr_map_free(addr_map *map);

/* A map can also remember the id that a table has given to each key, to spare the table a search.
 * Such a key is anything but UINT64_MAX. */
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
