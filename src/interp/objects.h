/* objects.h: reads Python's built-in objects out of a snapshot.
 *
 * Any address may be stale, and any copy torn. Each function checks the type that it expects,
 * bounds its loops, and returns 0 or false if a value is absent, implausible or deferred.
 * The two that take a PyObject instead read it in place, and need the GIL.
 */
#pragma once

#include "base/snapshot.h"
#include "base/text.h"
#include "interp/layout.h"

/* Enough to get the type and fields of a task, a future or a small coroutine in one read. */
enum {
    OBJECT_AHEAD_BYTES = 256
};

uintptr_t object_type(snapshot *snap, uintptr_t object);
bool type_derives_from(snapshot *snap, uintptr_t type, uintptr_t base);
bool type_is_named(snapshot *snap, uintptr_t type, const char *name); /* by its tp_name */

/* The pointer at `offset` in `object`, or 0 unless the object's type is exactly `type`. */
uintptr_t object_field(snapshot *snap, uintptr_t object, const void *type, size_t offset);

typedef struct {
    uintptr_t place; /* the address at which the value is stored */
    uintptr_t value;
} object_slot;

/* An attribute in the instance's own dictionary, however that is stored. */
object_slot object_attribute(snapshot *snap, uintptr_t object, dict_key key);

/* Where the instances of a class keep an attribute: in a slot, or else in their dictionary. */
typedef struct {
    size_t slot;
    dict_key key;
} object_member;

uintptr_t object_member_value(snapshot *snap, uintptr_t object,
                              object_member member); /* not None */

/* What a cell holds. Any other object stands for itself. */
uintptr_t cell_contents(snapshot *snap, uintptr_t object);

uintptr_t deque_first(snapshot *snap, uintptr_t deque); /* the caller checks what it gets */
size_t deque_last_items(snapshot *snap, uintptr_t deque, uintptr_t *items, size_t max); /* so too */
uintptr_t dict_item(snapshot *snap, uintptr_t dict, dict_key key);
uintptr_t tuple_item(snapshot *snap, uintptr_t tuple, size_t index);

/* Copies the members of a list or a set, or a sample of them if there are more than `max`. Returns
 * how many it copied, and sets *total to the size of the collection. */
size_t collection_members(snapshot *snap, uintptr_t collection, uintptr_t *members, size_t max,
                          size_t *total);

/* A non-negative int below 2**60. */
bool int_value(snapshot *snap, uintptr_t object, uint64_t *value);

/* Writes a str as valid UTF-8 with no NUL: NULs and surrogates become U+FFFD. A string that does
 * not fit in `capacity` bytes (at least 8) is truncated and ends in "...". */
bool string_value(snapshot *snap, uintptr_t object, char *out, size_t capacity, size_t *size);

/* The hash that a str has kept, if it has been hashed. */
uint64_t string_cached_hash(snapshot *snap, uintptr_t object);

/* Like string_value(), and returns the size. */
size_t string_to_utf8(struct _object *string, char *out, size_t capacity);

/* False, with no exception set, unless the int `number` is from 0 to 2**128 - 1. */
bool int_to_128_bits(struct _object *number, uint64_t *high, uint64_t *low);

enum {
    NAME_BYTES = 256
};

/* The name of a thread or a task. */
typedef struct {
    size_t size;
    char bytes[NAME_BYTES];
} short_name;

static inline text name_text(const short_name *name)
{
    return (text){name->bytes, name->size};
}
