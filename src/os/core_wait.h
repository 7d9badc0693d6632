/* core_wait.h: how long the calling thread has been ready to run, but without a core. That includes
 * time for which a CPU quota held it back. */
#pragma once

#include <stdint.h>

/* Since the thread began, or -1 if unknown. It is also unknown to a thread that shares the
 * application's descriptors, among which a file should not keep coming and going. */
int64_t core_wait_ns(void);
