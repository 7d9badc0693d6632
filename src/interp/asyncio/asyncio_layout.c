#include "interp/asyncio/asyncio_layout.h"

_Atomic(const asyncio_layout *) learnt_asyncio;
