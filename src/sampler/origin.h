/* origin.h: the task that submitted a job, as it was at that moment.
 *
 * Ownership: counted. The job holds one reference for as long as it may run.
 * Threads:   immutable. A sampler holds no reference, so it copies one through a snapshot and
 *            believes the copy only if it hashes to what the origin map promised.
 * Fork:      plain memory, still valid in the child.
 */
#pragma once

#include "base/snapshot.h"
#include "base/text.h"

#include <stdatomic.h>

typedef struct {
    _Atomic size_t references;
    uint64_t hash; /* of all that follows */
    uintptr_t task;
    size_t name_size;
    char name[];
} origin;

origin *origin_new(uintptr_t task, text name); /* NULL when out of memory */
origin *origin_retain(origin *from);           /* both accept NULL */
void origin_release(origin *from);

/* NULL if the origin at `address` is no longer the one with `hash`. */
const origin *origin_copy(snapshot *snap, uintptr_t address, uint64_t hash);
