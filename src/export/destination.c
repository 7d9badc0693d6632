#include "export/destination.h"

#include "base/hash.h"
#include "os/clock.h"
#include "os/self.h"

#include <stdatomic.h>

uint64_t destination_unique_bits(void)
{
    static _Atomic uint64_t calls;
    uint64_t bits = hash_mix((uintptr_t)&calls, ++calls);
    bits = hash_mix(bits, (uint64_t)process_id());
    bits = hash_mix(bits, (uint64_t)clock_unix_ns());
    return hash_mix(bits, (uint64_t)clock_monotonic_ns());
}
