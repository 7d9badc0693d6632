#include "interp/asyncio/asyncio_layout.h"

_Atomic(const asyncio_layout *) learnt_asyncio;
queue_frames learnt_queue_frames;
