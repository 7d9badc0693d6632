/* markers.h: frames that stand for something other than Python code. They are part of the profile's
 * format. */
#pragma once

#include "base/text.h"

#define MARKER_UNREADABLE TEXT("<unreadable>")
#define MARKER_OVERFLOW TEXT("<overflow>")
#define MARKER_UNATTRIBUTED TEXT("<unattributed>")
#define MARKER_OTHER_THREADS TEXT("<other threads>")
#define MARKER_NO_FRAME TEXT("<no Python frame>")
#define MARKER_GC TEXT("<GC>")
#define MARKER_EXECUTOR TEXT("<executor>")
#define MARKER_EXECUTOR_QUEUE TEXT("<executor queue>")
