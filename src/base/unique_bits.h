/* unique_bits.h: for ids, temporary names and seeds, but not for secrets. Any thread may call. */
#pragma once

#include "base/hash.h"
#include "os/clock.h"
#include "os/self.h"

/* No other call, in any process, is likely to return the same value. */
static inline uint64_t unique_bits(void)
{
    static _Atomic uint64_t calls; /* each source file has its own, so the address is mixed in */
    uint64_t bits = hash_mix((uintptr_t)&calls, ++calls);
    bits = hash_mix(bits, (uint64_t)process_id());
    bits = hash_mix(bits, (uint64_t)clock_unix_ns());
    return hash_mix(bits, (uint64_t)clock_monotonic_ns());
}
