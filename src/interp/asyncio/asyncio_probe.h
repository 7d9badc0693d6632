/* asyncio_probe.h: learns asyncio_layout.h from the running interpreter. Both calls need the GIL.
 */
#pragma once

#include "interp/asyncio/asyncio_layout.h"

/* `probes` is the dictionary of probe objects that the asyncio integration builds. Returns NULL on
 * success, or else the name of what could not be found. */
const char *asyncio_layout_learn(snapshot *snap, struct _object *probes);
void queue_frames_learn(struct _object *caller, struct _object *callee);
