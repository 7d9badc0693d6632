#include "os/arenas.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/resource.h>

/* Above this an arena matters little, and sharing would slow the application's threads. */
#define TIGHT_BYTES ((rlim_t)2 << 30)

void arenas_share_if_limited(void)
{
#ifdef M_ARENA_MAX
    static _Atomic bool is_sharing;
    struct rlimit limit;
    if (!is_sharing && getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur <= TIGHT_BYTES) {
        mallopt(M_ARENA_MAX, 1); /* NOLINT(concurrency-mt-unsafe): it takes malloc()'s lock */
        is_sharing = true;
    }
#endif
}
