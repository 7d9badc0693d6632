#include "context/job_origin.h"

#include "base/hash.h"
#include "context/running_jobs.h"

#include <stdlib.h>

enum {
    MAX_BYTES = 8 << 20,
    RECENT = 64,
    LARGEST = sizeof(origin) + (MAX_ORIGIN_FRAMES * sizeof(frame_position)) + NAME_BYTES,
};

/* Each holds a reference. A thread takes one out while it compares it, so no lock is needed. */
static _Atomic(origin *) recent[RECENT];
static _Atomic size_t bytes_in_use;

static size_t size_of(const origin *from)
{
    return sizeof *from + (from->depth * sizeof *from->frames) + from->name_size;
}

static uint64_t hash_of_frames(const origin *from)
{
    return hash_bytes(from->frames, from->depth * sizeof *from->frames);
}

static uint64_t hash_of(const origin *from, uint64_t frames_hash)
{
    size_t head_bytes = sizeof *from - offsetof(origin, task);
    return hash_mix(hash_mix(frames_hash, hash_bytes(&from->task, head_bytes)),
                    hash_bytes(origin_name(from).bytes, from->name_size));
}

static origin *intern(const origin *wanted)
{
    _Atomic(origin *) *place = &recent[wanted->hash % RECENT];
    origin *from = atomic_exchange(place, NULL);
    if (from == NULL || from->hash != wanted->hash) {
        origin_release(from);
        from = malloc(size_of(wanted));
        if (from == NULL) {
            return NULL;
        }
        memcpy(&from->hash, &wanted->hash, size_of(wanted) - offsetof(origin, hash));
        atomic_init(&from->references, 1);
        bytes_in_use += size_of(from);
    }
    origin_release(atomic_exchange(place, origin_retain(from)));
    return from;
}

origin *origin_new(uintptr_t task, text name, const frame_position *frames, size_t depth)
{
    /* The marker for the omitted frames takes the place of one. */
    size_t kept = depth <= MAX_ORIGIN_FRAMES ? depth : MAX_ORIGIN_FRAMES - 1;
    if (bytes_in_use > MAX_BYTES) {
        job_overflows++;
        kept = 0;
    }
    union {
        origin head;
        char bytes[LARGEST];
    } wanted;
    wanted.head.task = task;
    wanted.head.name_size = (uint16_t)name.size;
    wanted.head.depth = (uint16_t)kept;
    wanted.head.omitted = (uint32_t)(depth - kept);
    memcpy(wanted.bytes + sizeof(origin), frames, kept * sizeof *frames);
    memcpy(wanted.bytes + sizeof(origin) + (kept * sizeof *frames), name.bytes, name.size);
    wanted.head.frames_hash = hash_of_frames(&wanted.head);
    wanted.head.hash = hash_of(&wanted.head, wanted.head.frames_hash);
    return intern(&wanted.head);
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
        bytes_in_use -= size_of(from);
        free(from);
    }
}

const origin *origin_copy(snapshot *snap, uintptr_t address, uint64_t hash)
{
    const origin *copy = snapshot_get(snap, address, sizeof *copy, LARGEST / 2);
    if (copy == NULL || copy->hash != hash || copy->depth > MAX_ORIGIN_FRAMES ||
        copy->name_size > NAME_BYTES) {
        return NULL;
    }
    size_t size = size_of(copy);
    copy = snapshot_get(snap, address, size, 0);
    return copy != NULL && size_of(copy) == size && hash_of(copy, hash_of_frames(copy)) == hash
               ? copy
               : NULL;
}
