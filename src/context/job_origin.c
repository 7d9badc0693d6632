#include "context/job_origin.h"

#include "base/hash.h"
#include "context/frame_text.h"

#include <stdlib.h>

enum {
    MAX_BYTES = 8 << 20,
    RECENT = 64,
    LARGEST = sizeof(origin) + (MAX_JOINED_FRAMES * sizeof(frame_position)) + NAME_BYTES,
    AHEAD_BYTES = 1024, /* enough for most tasks */
};

/* Each holds a reference. A thread takes one out while it compares it, so no lock is needed. */
static _Atomic(origin *) recent[RECENT];
static _Atomic size_t bytes_in_use;
_Atomic uint64_t job_overflows;

static size_t size_of(const origin *from)
{
    return sizeof *from + (from->depth * sizeof *from->frames) + from->name_size +
           from->remote_size;
}

static uint64_t hash_of_frames(const origin *from, text remote)
{
    uint64_t hash = hash_bytes(from->frames, from->depth * sizeof *from->frames);
    return remote.size > 0 ? hash_mix(hash, hash_bytes(remote.bytes, remote.size)) : hash;
}

static uint64_t hash_of(const origin *from, uint64_t frames_hash)
{
    size_t head_bytes = sizeof *from - offsetof(origin, task);
    return hash_mix(hash_mix(frames_hash, hash_bytes(&from->task, head_bytes)),
                    hash_bytes(origin_name(from).bytes, from->name_size));
}

/* `wanted` lacks its hashes, and the other process's frames. */
static origin *intern(origin *wanted, text remote)
{
    wanted->remote_size = (uint32_t)remote.size;
    wanted->frames_hash = hash_of_frames(wanted, remote);
    wanted->hash = hash_of(wanted, wanted->frames_hash);
    _Atomic(origin *) *place = &recent[wanted->hash % RECENT];
    origin *from = atomic_exchange(place, NULL);
    if (from == NULL || from->hash != wanted->hash) {
        origin_release(from);
        from = malloc(size_of(wanted));
        if (from == NULL) {
            return NULL;
        }
        size_t own_size = size_of(wanted) - remote.size;
        memcpy(&from->hash, &wanted->hash, own_size - offsetof(origin, hash));
        memcpy((char *)from + own_size, remote.bytes, remote.size);
        atomic_init(&from->references, 1);
        bytes_in_use += size_of(from);
    }
    origin_release(atomic_exchange(place, origin_retain(from)));
    return from;
}

/* Keeps the innermost frames, so none that come after some which were left out. */
static void add_frames(origin *to, const frame_position *frames, size_t count, size_t most)
{
    /* The marker for the omitted frames takes the place of one. */
    size_t kept = count <= most ? count : most - (most > 0);
    kept = to->omitted == 0 ? kept : 0;
    memcpy(&to->frames[to->depth], frames, kept * sizeof *frames);
    to->depth += (uint32_t)kept;
    to->omitted += (uint32_t)(count - kept);
}

origin *origin_new(uintptr_t task, text name, const frame_position *frames, size_t depth,
                   const origin *outer)
{
    union {
        origin head;
        char bytes[LARGEST];
    } storage;
    origin *wanted = &storage.head;
    wanted->task = task;
    wanted->process = 0;
    wanted->name_size = (uint32_t)name.size;
    wanted->depth = wanted->omitted = 0;
    wanted->level = outer != NULL ? outer->level + 1 : 1;
    size_t most = task != 0 ? MAX_ORIGIN_FRAMES : MAX_JOINED_FRAMES;
    if (bytes_in_use > MAX_BYTES) {
        job_overflows++;
        most = 0;
    }
    add_frames(wanted, frames, depth, most);
    text remote = TEXT("");
    if (outer != NULL) {
        if (outer->process == 0) {
            add_frames(wanted, &(frame_position){0}, 1, MAX_JOINED_FRAMES - wanted->depth);
            add_frames(wanted, outer->frames, outer->depth, MAX_JOINED_FRAMES - wanted->depth);
        }
        remote = wanted->omitted == 0 ? origin_remote_frames(outer) : remote;
        wanted->omitted += outer->omitted;
    }
    memcpy(&wanted->frames[wanted->depth], name.bytes, name.size);
    return intern(wanted, remote);
}

origin *origin_of_remote(const remote_submitter *from)
{
    union {
        origin head;
        char bytes[sizeof(origin) + NAME_BYTES];
    } storage;
    origin *wanted = &storage.head;
    wanted->task = from->task;
    wanted->process = from->process;
    wanted->name_size = (uint32_t)from->name.size;
    wanted->depth = 0;
    wanted->omitted = from->omitted;
    wanted->level = 1;
    memcpy(wanted->frames, from->name.bytes, from->name.size);
    return intern(wanted, from->frames);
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
    const origin *copy = snapshot_get(snap, address, sizeof *copy, AHEAD_BYTES);
    if (copy == NULL || copy->hash != hash || copy->depth > MAX_JOINED_FRAMES ||
        copy->name_size > NAME_BYTES || copy->remote_size > MAX_FRAME_TEXT_BYTES) {
        return NULL;
    }
    size_t size = size_of(copy);
    copy = snapshot_get(snap, address, size, 0);
    bool is_whole = copy != NULL && size_of(copy) == size &&
                    hash_of(copy, hash_of_frames(copy, origin_remote_frames(copy))) == hash;
    return is_whole ? copy : NULL;
}
