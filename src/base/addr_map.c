#include "base/addr_map.h"

#include "base/private_heap.h"

#include <string.h>

static size_t home_of(const addr_map *map, uint64_t key)
{
    return ((key * 0x9E3779B97F4A7C15ULL) >> 32) & (map->capacity - 1);
}

/* The slot that holds `key`, or the empty one where it belongs. */
static addr_slot *slot_of(const addr_map *map, uint64_t key)
{
    size_t i = home_of(map, key);
    while (map->slots[i].key != key && map->slots[i].key != 0) {
        i = (i + 1) & (map->capacity - 1);
    }
    return &map->slots[i];
}

static bool grow(addr_map *map)
{
    addr_map larger = {.capacity = map->capacity > 0 ? 2 * map->capacity : 16, .count = map->count};
    larger.slots = private_calloc(larger.capacity, sizeof *larger.slots);
    if (larger.slots == NULL) {
        return false;
    }
    for (size_t i = 0; i < map->capacity; i++) {
        if (map->slots[i].key != 0) {
            *slot_of(&larger, map->slots[i].key) = map->slots[i];
        }
    }
    private_free(map->slots);
    *map = larger;
    return true;
}

void *addr_map_get(const addr_map *map, uint64_t key)
{
    return map->count > 0 ? slot_of(map, key)->value : NULL;
}

bool addr_map_put(addr_map *map, uint64_t key, void *value)
{
    if (key == 0 || (2 * map->count >= map->capacity && !grow(map))) {
        return false;
    }
    addr_slot *slot = slot_of(map, key);
    map->count += slot->key == 0;
    *slot = (addr_slot){key, value};
    return true;
}

void addr_map_remove(addr_map *map, uint64_t key)
{
    if (map->count == 0 || slot_of(map, key)->key == 0) {
        return;
    }
    /* Later keys move back into the gap. Tombstones would pile up under our endless churn. */
    size_t mask = map->capacity - 1;
    size_t gap = (size_t)(slot_of(map, key) - map->slots);
    for (size_t i = (gap + 1) & mask; map->slots[i].key != 0; i = (i + 1) & mask) {
        if (((i - home_of(map, map->slots[i].key)) & mask) >= ((i - gap) & mask)) {
            map->slots[gap] = map->slots[i];
            gap = i;
        }
    }
    map->slots[gap] = (addr_slot){0};
    map->count--;
}

void addr_map_clear(addr_map *map)
{
    if (map->count > 0) {
        memset(map->slots, 0, map->capacity * sizeof *map->slots);
        map->count = 0;
    }
}

void addr_map_free(addr_map *map)
{
    private_free(map->slots);
    *map = (addr_map){0};
}
