#include "export/destination.h"

#include "base/clock.h"
#include "base/hash.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

void destination_describe_errno(int error, char cause[CAUSE_BYTES])
{
    char space[CAUSE_BYTES] = "unknown error";
#ifdef __GLIBC__ /* whose strerror_r() may return a string of its own instead */
    const char *words = strerror_r(error, space, sizeof space);
#else
    const char *words = space;
    (void)strerror_r(error, space, sizeof space);
#endif
    snprintf(cause, CAUSE_BYTES, "%s", words);
}

uint64_t destination_unique_bits(void)
{
    static _Atomic uint64_t calls;
    uint64_t bits = hash_mix((uintptr_t)&calls, ++calls);
    bits = hash_mix(bits, (uint64_t)getpid());
    bits = hash_mix(bits, (uint64_t)clock_unix_ns());
    return hash_mix(bits, (uint64_t)clock_monotonic_ns());
}
