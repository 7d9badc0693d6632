/* condition.h: tells whether a thread that is asleep on a futex waits for a condition variable. */
#pragma once

#include "os/safe_read.h"

#include <pthread.h>

/* `condition` is never freed. It may be wrong about a thread that has woken since. With musl it
 * reads the record of each thread that has waited longer, and says no beyond 1,024 of them. */
bool condition_owns_futex(safe_reader *memory, const pthread_cond_t *condition, uintptr_t futex);
