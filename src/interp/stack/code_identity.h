/* code_identity.h: a version stamp that tells a code object from an earlier one at its address.
 *
 * Ownership: nothing to own.
 * Threads:   _install() and _in_place() need the GIL; _read() is for a sampler.
 * Fork:      nothing to do.
 * Limits:    on 3.11 the stamp of a code object can also change, and one that was stored must be
 *            renewed. That fails once two other addresses that share its counter have been freed.
 */
#pragma once

#include "base/snapshot.h"

void code_identity_install(void);

/* Two code objects at one address have different stamps. False if unreadable or deferred. */
bool code_stamp_read(snapshot *snap, uintptr_t code, uint32_t *stamp);
void code_stamp_want(snapshot *snap, uintptr_t code);
uint32_t code_stamp_in_place(const void *code);

/* The stamp that this code object has now; or `stamp` itself, if it may have been freed since. */
uint32_t code_stamp_renewed(uintptr_t code, uint32_t stamp);

/* Whether this copy is of a code object that had `stamp` and had not been freed. */
bool code_copy_matches(const void *copy, uintptr_t code, uint32_t stamp);
