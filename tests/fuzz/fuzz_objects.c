/* Strings, ints, tuples, lists, sets, dictionaries and attributes: every reader on every object. */
#include "world.h"

#include "interp/objects.h"

#include <stdlib.h>

const size_t least_found = 24; /* answers */

static bool read_string(uintptr_t object, size_t capacity)
{
    char *out = malloc(capacity);
    size_t size;
    bool found = string_value(world.snap, object, out, capacity, &size);
    if (found) {
        check(size <= capacity);
        check_text((text){out, size});
    }
    free(out);
    return found;
}

static size_t read_object(uintptr_t object)
{
    uintptr_t members[4];
    size_t total;
    size_t count = collection_members(world.snap, object, members, 4, &total);
    check(count <= 4);
    uint64_t number;
    return (size_t)(count > 0) + int_value(world.snap, object, &number) + read_string(object, 8) +
           read_string(object, NAME_BYTES) + (tuple_item(world.snap, object, 1) != 0) +
           (dict_item(world.snap, object, layout.keys.name) != 0) +
           (dict_item(world.snap, object, (dict_key){.hash = 7}) != 0) +
           (object_attribute(world.snap, object, layout.keys.name).value != 0);
}

size_t read_world(void)
{
    size_t found = 0;
    snapshot_reset(world.snap, false);
    for (size_t i = 0; i < world.object_count; i++) {
        found += read_object(world.objects[i]);
    }
    return found;
}
