/* self_check.h: reads the calling thread as a sampler would, and compares with the public API. */
#pragma once

#include "base/snapshot.h"

/* Call with the GIL, before anything else in src/interp. Returns NULL, or what we would misread. */
const char *interp_prepare(safe_reader *reader);

/* Any thread. Once true, the interpreter is being torn down and must not be read. */
bool interp_is_finalizing(void);
