#include "sampler/origin.h"

#include "base/hash.h"

#include <stdlib.h>

static size_t size_of(const origin *from)
{
    return sizeof *from + from->name_size;
}

static uint64_t hash_of(const origin *from)
{
    return hash_bytes(&from->task, size_of(from) - offsetof(origin, task));
}

origin *origin_new(uintptr_t task, text name)
{
    origin *from = malloc(sizeof *from + name.size);
    if (from != NULL) {
        atomic_init(&from->references, 1);
        from->task = task;
        from->name_size = name.size;
        memcpy(from->name, name.bytes, name.size);
        from->hash = hash_of(from);
    }
    return from;
}

origin *origin_retain(origin *from)
{
    if (from != NULL) {
        from->references++;
    }
    return from;
}

void origin_release(origin *from)
{
    if (from != NULL && --from->references == 0) {
        free(from);
    }
}

const origin *origin_copy(snapshot *snap, uintptr_t address, uint64_t hash)
{
    const origin *copy = snapshot_get(snap, address, sizeof *copy, 1024);
    if (copy == NULL || copy->hash != hash) {
        return NULL;
    }
    copy = snapshot_get(snap, address, size_of(copy), 0);
    return copy != NULL && copy->hash == hash && hash_of(copy) == hash ? copy : NULL;
}
