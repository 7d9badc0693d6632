/* await_chain.h: reads the frames of one suspended task. Private to tasks/, but for the types.
 *
 * Ownership: frames come from the caller's pool, and last until that is emptied.
 * Threads:   one sampler. _learn() needs the GIL.
 * Fork:      the child abandons the pool.
 * Limits:    1,024 frames for a task, and 8,192 in a pool.
 */
#pragma once

#include "interp/examples.h"
#include "interp/stack/code_cache.h"
#include "interp/task_head.h"

typedef enum {
    TASK_UNREAD,
    TASK_SUSPENDED,
    TASK_EXECUTING,
    TASK_NOT_WAITING, /* it has not been made yet, or is a greenlet with no frames */
    TASK_GONE,        /* finished, freed, or never a task that we can read */
    TASK_TORN,
} task_status;

typedef struct task_frame {
    code_position at;
    const struct task_frame *caller;
    uintptr_t address;
    uint64_t fingerprint; /* of a generator; 0 for a greenlet's frame */
} task_frame;

enum {
    MAX_CHAIN = 1024,
    POOL_FRAMES = 8192,
};

typedef struct {
    code_cache *codes;
    size_t count;
    task_frame frames[POOL_FRAMES];
} frame_pool;

typedef struct {
    const task_frame *innermost; /* of a task that is executing, only the outermost is known */
    size_t depth;
    uintptr_t next_link; /* set it to the task's coroutine at first */
    bool handles_exception;
    bool lost_frames;  /* the limit has cut off its innermost frames */
    bool lost_callers; /* or a greenlet's outermost */
} await_chain;

/* From the list "wrappers", of (an awaitable that only forwards to another, that other). */
void await_chain_learn(examples *from);

/* The generator that `awaitable` is or wraps. 0 for a future, and for a compiled coroutine. */
uintptr_t await_chain_unwrap(snapshot *snap, uintptr_t awaitable);

/* For a task's coroutine, on that task's own thread. Gives anything but a wrapper back as it is. */
uintptr_t await_chain_unwrap_in_place(uintptr_t awaitable);

/* Follows the chain until a read is deferred, and resumes from there when it is called again. The
 * status is final only if none was. */
task_status await_chain_follow(frame_pool *pool, snapshot *snap, await_chain *chain);

/* Adds the frames of a suspended greenlet: all of them, or none if a read is deferred. */
task_status await_chain_add_greenlet(frame_pool *pool, snapshot *snap, await_chain *chain,
                                     uintptr_t top_frame);

/* For a second look, in a new snapshot. */
void await_chain_want(snapshot *snap, const await_chain *chain);
bool await_chain_is_unchanged(snapshot *snap, const await_chain *chain);

/* The variable that known_code.h names for this frame's function. */
uintptr_t task_frame_known_variable(snapshot *snap, const task_frame *frame);
