#include "base/intern_table.h"

#include "base/hash.h"

/* Slots hold id + 1, or 0 when free. They are probed linearly and kept at most half full. */
enum {
    FIRST_SLOTS = 64
};

typedef struct {
    uint32_t end; /* of the key, which starts where the one before it ends */
    uint32_t hash;
} entry;

const void *intern_table_key(const intern_table *table, uint32_t id, size_t *size)
{
    uint32_t start = id == 0 ? 0 : BUFFER_ITEMS(table->entries, entry)[id - 1].end;
    if (size != NULL) {
        *size = BUFFER_ITEMS(table->entries, entry)[id].end - start;
    }
    return table->keys.bytes + start;
}

static uint32_t find(const intern_table *table, const void *key, size_t size, uint32_t hash)
{
    if (table->count == 0) {
        return INTERN_FULL;
    }
    const uint32_t *slots = (const uint32_t *)table->slots.bytes;
    size_t mask = BUFFER_COUNT(table->slots, uint32_t) - 1;
    for (size_t at = hash & mask; slots[at] != 0; at = (at + 1) & mask) {
        uint32_t id = slots[at] - 1;
        if (BUFFER_ITEMS(table->entries, entry)[id].hash == hash) {
            size_t known_size;
            const void *known = intern_table_key(table, id, &known_size);
            if (known_size == size && (size == 0 || memcmp(known, key, size) == 0)) {
                return id;
            }
        }
    }
    return INTERN_FULL;
}

static void place(intern_table *table, uint32_t id)
{
    uint32_t *slots = (uint32_t *)table->slots.bytes;
    size_t mask = BUFFER_COUNT(table->slots, uint32_t) - 1;
    size_t at = BUFFER_ITEMS(table->entries, entry)[id].hash & mask;
    while (slots[at] != 0) {
        at = (at + 1) & mask;
    }
    slots[at] = id + 1;
}

static bool reserve_slot(intern_table *table)
{
    if (table->count < BUFFER_COUNT(table->slots, uint32_t) / 2) {
        return true;
    }
    size_t more = table->slots.size > 0 ? table->slots.size : FIRST_SLOTS * sizeof(uint32_t);
    if (!buffer_reserve(&table->slots, more)) {
        return false;
    }
    table->slots.size += more;
    memset(table->slots.bytes, 0, table->slots.size);
    for (uint32_t id = 0; id < table->count; id++) {
        place(table, id);
    }
    return true;
}

uint32_t intern_table_find(const intern_table *table, const void *key, size_t size)
{
    return find(table, key, size, (uint32_t)hash_bytes(key, size));
}

uint32_t intern_table_add(intern_table *table, const void *key, size_t size, intern_cap cap)
{
    uint32_t hash = (uint32_t)hash_bytes(key, size);
    uint32_t id = find(table, key, size, hash);
    if (id != INTERN_FULL) {
        return id;
    }
    if (table->count >= cap.count || table->keys.size + size > cap.bytes) {
        return INTERN_FULL;
    }
    /* Even an empty key needs an address. */
    if (!buffer_reserve(&table->keys, size > 0 ? size : 1) ||
        !buffer_reserve(&table->entries, sizeof(entry)) || !reserve_slot(table)) {
        return INTERN_FULL;
    }
    buffer_append(&table->keys, key, size);
    entry added = {.end = (uint32_t)table->keys.size, .hash = hash};
    buffer_append(&table->entries, &added, sizeof added);
    place(table, table->count);
    return table->count++;
}

void *intern_table_value(intern_table *table, const void *key, size_t size, size_t value_size,
                         intern_cap cap)
{
    /* Room for the value comes first, so that no key is ever without one. */
    bool may_add = table->count < cap.count && buffer_reserve(&table->values, value_size);
    uint32_t id = intern_table_add(table, key, size, may_add ? cap : (intern_cap){0});
    if (id == table->values.size / value_size) {
        memset(table->values.bytes + table->values.size, 0, value_size);
        table->values.size += value_size;
    }
    return id != INTERN_FULL ? table->values.bytes + (id * value_size) : NULL;
}

bool intern_table_copy(intern_table *to, const intern_table *from)
{
    to->count = from->count;
    /* One byte more, as even an empty key needs an address. */
    return buffer_reserve(&to->keys, from->keys.size + 1) &&
           buffer_append(&to->keys, from->keys.bytes, from->keys.size) &&
           buffer_append(&to->entries, from->entries.bytes, from->entries.size) &&
           buffer_append(&to->slots, from->slots.bytes, from->slots.size) &&
           buffer_append(&to->values, from->values.bytes, from->values.size);
}

size_t intern_table_bytes(const intern_table *table)
{
    return table->keys.size + table->entries.size + table->slots.size + table->values.size;
}

void intern_table_free(intern_table *table)
{
    buffer_free(&table->keys);
    buffer_free(&table->entries);
    buffer_free(&table->slots);
    buffer_free(&table->values);
    table->count = 0;
}
