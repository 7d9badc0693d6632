/* job_origin.h: the task that submitted a job, and where it stood at that moment.
 *
 * A thread that calls a coroutine through async_to_sync() is an origin too, with no task. The two
 * can alternate, so an origin's frames go on with those of the origin that it was working for.
 * The outermost may be in another process, whose frames are text.
 *
 * Ownership: reference counted. A job holds one reference for as long as it may run. Equal origins
 *            that follow each other, as those of map() do, are shared.
 * Threads:   immutable. A sampler holds no reference, so it copies one through a snapshot and
 *            accepts the copy only if its hash is the one in running_jobs.h.
 * Fork:      plain memory, still valid in the child.
 * Limits:    while origins fill 8 MiB, new ones are made without their frames, and counted.
 */
#pragma once

#include "interp/current_thread.h"

#include <stdatomic.h>

enum {
    MAX_ORIGIN_FRAMES = 64,  /* of a task */
    MAX_JOINED_FRAMES = 256, /* of a thread, and of an origin with all its outer ones */
};

typedef struct {
    _Atomic size_t references;
    uint64_t hash;        /* of all that follows */
    uint64_t frames_hash; /* the same for every task that submits from this place */
    uintptr_t task;
    uint32_t name_size;
    uint32_t depth;
    uint32_t omitted;
    uint32_t level;  /* 1 more than that of its outer origin, or else 1 */
    int32_t process; /* that `task` is in, or 0 for this one */
    uint32_t remote_size;
    frame_position frames[]; /* leaf first; then the name; then the other process's frames */
} origin;

/* `frames` holds the innermost MAX_ORIGIN_FRAMES of `depth`, or MAX_JOINED_FRAMES if `task` is 0.
 * `outer` is copied, and may be NULL. Returns NULL when out of memory. */
origin *origin_new(uintptr_t task, text name, const frame_position *frames, size_t depth,
                   const origin *outer);

/* A submitter in another process. */
typedef struct {
    int32_t process;
    uintptr_t task;
    text name;   /* at most NAME_BYTES */
    text frames; /* as in frame_text.h; may be empty */
    uint32_t omitted;
} remote_submitter;

origin *origin_of_remote(const remote_submitter *from); /* NULL when out of memory */

origin *origin_retain(origin *from); /* both accept NULL */
void origin_release(origin *from);

/* NULL if the origin at `address` is no longer the one with `hash`. */
const origin *origin_copy(snapshot *snap, uintptr_t address, uint64_t hash);

/* Whether this stands between an origin's own frames and those of its outer one. */
static inline bool is_origin_boundary(const frame_position *at)
{
    return at->code == 0;
}

static inline text origin_name(const origin *from)
{
    return (text){(const char *)&from->frames[from->depth], from->name_size};
}

/* They come after `frames`, nearer the root. */
static inline text origin_remote_frames(const origin *from)
{
    return (text){origin_name(from).bytes + from->name_size, from->remote_size};
}

/* How often a job has lost its origin, its origin's frames or its queue time at a cap. */
extern _Atomic uint64_t job_overflows;
