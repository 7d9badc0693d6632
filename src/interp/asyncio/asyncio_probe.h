/* asyncio_probe.h: learns asyncio's layout from examples of its objects. */
#pragma once

#include "interp/examples.h"

/* Needs the GIL. Publishes the layout unless something is missing. */
void asyncio_layout_learn(examples *from, snapshot *snap);
