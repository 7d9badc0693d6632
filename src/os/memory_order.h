/* memory_order.h: barriers for memory that C11's atomics do not cover, because the kernel or the
 * interpreter makes one of the accesses. x86-64 keeps these orders by itself, and aarch64 does not.
 */
#pragma once

#include <stdatomic.h>

/* GCC also refuses a thread fence under ThreadSanitizer. */
#ifdef __x86_64__
#define LOADS_KEEP_THEIR_ORDER 1
#define MEMORY_FENCE atomic_signal_fence
#else
#define LOADS_KEEP_THEIR_ORDER 0
#define MEMORY_FENCE atomic_thread_fence
#endif

/* The loads before this take effect before those after it. */
static inline void order_loads(void)
{
    MEMORY_FENCE(memory_order_acquire);
}

/* Other threads see the stores before this no later than those after it. */
static inline void order_stores(void)
{
    MEMORY_FENCE(memory_order_release);
}
