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
