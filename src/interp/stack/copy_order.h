/* copy_order.h: the order in which a snapshot's plan copies the parts of a running thread.
 *
 * Frames change within nanoseconds, so parts that must agree are copied back to back. The thread
 * state comes before the stack chunk, although the chunk's top would be closer to it the other way
 * round. The reason is bias: a thread stalls when it writes to memory that we have just read, so a
 * state copied after the chunk would too often show a top frame that is in the chunk.
 */
#pragma once

#include "base/snapshot.h"

typedef enum {
    PHASE_INTERPRETER, /* a snapshot starts in this one */
    PHASE_STATE_AND_CHUNKS,
    PHASE_FRAMES_OUTSIDE_CHUNKS,
    PHASE_SECOND_CHUNK_COPY,
    PHASE_OTHER,
    PHASES,
} copy_phase;

_Static_assert(PHASES - SNAPSHOT_PHASES == 0, "one for each");
