/* intern_table.h: numbers distinct runs of bytes 0, 1, 2... in the order in which they arrive.
 *
 * Ownership: keys are copied in. All zeros is an empty table, which holds no memory.
 * Threads:   no lock inside; any number may read while nobody adds.
 * Fork:      the child abandons it unread, as an insert may be half done.
 * Limits:    each call names the cap up to which it may add, so that a caller can keep a
 *            reserve. Beyond its bytes, a key costs 16 to 24 bytes of index.
 */
#pragma once

#include "base/buffer.h"

#define INTERN_FULL UINT32_MAX

typedef struct {
    uint32_t count;
    uint32_t bytes; /* of all keys together */
} intern_cap;

typedef struct {
    buffer keys;
    buffer entries;
    buffer slots;
    buffer values; /* one for each key, if _value() is used */
    uint32_t count;
} intern_table;

/* Finds a known key whatever the cap. A new one gives INTERN_FULL at the cap or out of memory. */
uint32_t intern_table_add(intern_table *table, const void *key, size_t size, intern_cap cap);

/* Like _add(), for a table that keeps a value of `value_size` bytes with every key. Returns that
 * value, which starts as zeros and is valid until the next add, or NULL. */
void *intern_table_value(intern_table *table, const void *key, size_t size, size_t value_size,
                         intern_cap cap);

/* INTERN_FULL if it is not there. */
uint32_t intern_table_find(const intern_table *table, const void *key, size_t size);

/* Valid until the next add. Keys lie end to end, so they are aligned for a type if the size of
 * every key is a multiple of that type's. `size` may be NULL. */
const void *intern_table_key(const intern_table *table, uint32_t id, size_t *size);

/* `to` is empty. False when out of memory; it must be freed in either case. */
bool intern_table_copy(intern_table *to, const intern_table *from);

size_t intern_table_bytes(const intern_table *table); /* in use, with the index */
void intern_table_free(intern_table *table);          /* leaves it empty */
