/* holds.h: the locks that a thread or a task holds by `with` blocks, those inside a generator that
 * contextlib has made a manager included. A bare acquire() leaves no trace in a frame. None is
 * given for one that stands between a release() and an acquire(), in a function that has a block or
 * in such a generator.
 */
#pragma once

#include "interp/locks/waits.h"

enum {
    MAX_HELD_LOCKS = 16
};

typedef struct {
    uintptr_t locks[MAX_HELD_LOCKS]; /* for a Condition, its lock */
    size_t count;
    bool has_timeout; /* it is inside asyncio.timeout(), wait_for() or the like */
} held_locks;

/* `wait` is that of the same frames. If `snap` defers a read, locks may be missing. */
held_locks held_locks_read(lock_reader *reader, snapshot *snap, code_cache *codes,
                           frame_cursor frames, const blocking_wait *wait);

/* Whether any function at all stands between a release() and an acquire(). This decodes each. */
bool may_have_released(lock_reader *reader, snapshot *snap, frame_cursor frames);

/* False if it certainly holds none. This reads nothing. */
bool may_hold_locks(frame_cursor frames);
