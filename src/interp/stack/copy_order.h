/* copy_order.h: the order in which a snapshot's plan copies the parts of a running thread.
 *
 * Frames change within nanoseconds, so what must agree is copied side by side. The state comes
 * before the chunk, although the chunk's top is then further from it: a thread that writes to
 * memory which we have just read stalls there, and the state would too often show it in the chunk.
 */
#pragma once

#include "base/snapshot.h"

typedef enum {
    PHASE_INTERPRETER, /* a snapshot starts in this one */
    PHASE_STATE_AND_CHUNKS,
    PHASE_LOOSE_FRAMES,
    PHASE_ECHO,
    PHASE_REST,
    PHASES,
} copy_phase;

_Static_assert(PHASES - SNAPSHOT_PHASES == 0, "one for each");
